//! The status page in real Chromium, on a node that reaches nothing but the balancer.

use anyhow::Result;
use serde_json::json;
use xtask::lab::{INTERFACE, MinimalLab, Turnout, wait_until};

use super::{HTTP, ODD_NAME, failing_service, file, send, service};

/// How many colours the picture of the slots has.
const COLOURS: &str = "const { width, height } = slots, \
    pixels = slots.getContext('2d').getImageData(0, 0, width, height).data; \
    new Set(new Uint32Array(pixels.buffer).filter((pixel) => pixel)).size";
const BRIGHTNESS: &str = "Number(getComputedStyle(document.body).backgroundColor.match(/\\d+/)[0])";

#[test]
fn it_follows_a_thousand_services_and_keeps_names_as_text() -> Result<()> {
    let MinimalLab { balancer, .. } = &MinimalLab::new()?;
    let crowd = (0..998).map(|nth| service(&format!("s{nth:03}"), 1000 + nth, "'10.2.0.11'"));
    let odd = format!("z{ODD_NAME}");
    let services = service("web", 80, "'10.2.0.11', '10.2.0.12', '10.2.0.13'")
        + &failing_service(&odd, 81)
        + &String::from_iter(crowd);
    let mut turnout = Turnout::started(balancer, &file(&services))?;
    let (program, mut browser) = (balancer.attached_program(INTERFACE)?, balancer.start_browser()?);
    browser.open(&format!("http://{HTTP}/"))?;
    browser.wait_until("text('#standing')[0] == 'forwarding'")?;
    assert_eq!(browser.evaluate("text('#figures b')[3]")?, "999 / 1,000");

    // The one that is down comes first, though its name is last.
    assert_eq!(browser.evaluate("text('#services .name')[0]")?, odd);
    browser.evaluate("document.querySelector('#services a').click()")?;
    browser.wait_until(&format!("text('#service-title span')[0] == {}", json!(odd)))?;
    for place in ["#backends", "#events"] {
        let text = browser.evaluate(&format!("text('{place}')[0]"))?;
        let has = |part| text.as_str().is_some_and(|text| text.contains(part));
        assert!(has(&*odd) && has("connection refused"), "{text}");
    }
    assert_eq!(browser.evaluate("[window.pwned ?? 0, text('main img').length]")?, json!([0, 0]));

    browser.evaluate("filter.focus()")?;
    browser.call("Input.insertText", json!({ "text": "WEB" }))?;
    browser.wait_until("text('#services .name').join() == 'web'")?;
    browser.evaluate("document.querySelector('#services a').click()")?;
    browser.wait_until("text('#backends tr').length == 3")?;
    assert_eq!(browser.evaluate(COLOURS)?, 3);
    assert_eq!(browser.evaluate("text('polyline').length")?, 0);
    wait_until("the graphs show traffic and drops", || {
        [80, 99].into_iter().try_for_each(|port| send(&program, port, 5))?;
        Ok(browser.evaluate("text('polyline').length")? == 4)
    })?;
    browser.wait_until("text('#drops')[0].includes('no_service')")?;

    // A drained backend owns no slot, so its colour is there only on those that are moving.
    turnout.run("drain 10.2.0.13")?;
    browser.wait_until("text('#slot-counts')[0].includes('83 moving')")?;
    assert_eq!(browser.evaluate(COLOURS)?, 3);
    browser.wait_until("text('#events tr')[0].includes('web: 10.2.0.13 is draining')")?;

    for (scheme, is_bright) in [("dark", false), ("light", true)] {
        let features = json!({ "features": [{ "name": "prefers-color-scheme", "value": scheme }] });
        browser.call("Emulation.setEmulatedMedia", features)?;
        assert_eq!(browser.evaluate(&format!("{BRIGHTNESS} > 128"))?, is_bright);
    }
    assert!(browser.complaints.is_empty(), "{:#?}", browser.complaints);

    turnout.run("drain --self")?;
    browser.wait_until("text('#standing.down')[0].includes('drained')")?;
    turnout.kill();
    browser.wait_until("text('#standing')[0].includes('does not answer')")
}
