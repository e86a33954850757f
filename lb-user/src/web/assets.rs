//! The status page's files, which are part of the binary.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// A path's media type and content.
pub fn find(path: &str) -> Option<(&'static str, &'static str)> {
    Some(match path {
        "/" => ("text/html; charset=utf-8", include_str!("page/index.html")),
        "/icon.svg" => ("image/svg+xml", include_str!("page/icon.svg")),
        "/page.css" => ("text/css; charset=utf-8", include_str!("page/page.css")),
        "/chart.js" => (SCRIPT, include_str!("page/chart.js")),
        "/dom.js" => (SCRIPT, include_str!("page/dom.js")),
        "/host.js" => (SCRIPT, include_str!("page/host.js")),
        "/main.js" => (SCRIPT, include_str!("page/main.js")),
        "/members.js" => (SCRIPT, include_str!("page/members.js")),
        "/services.js" => (SCRIPT, include_str!("page/services.js")),
        "/slots.js" => (SCRIPT, include_str!("page/slots.js")),
        "/units.js" => (SCRIPT, include_str!("page/units.js")),
        _ => return None,
    })
}
