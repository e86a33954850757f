//! The main file's own keys, and the order in which everything is read.

pub(super) mod announce;
pub(super) mod cluster;
mod listeners;
mod seed;
pub(super) mod sync;
mod web;

use std::path::Path;

use rustc_hash::FxHashSet;

use super::{
    At, Config, Files, Result, Seed, XdpMode,
    catalog::Catalog,
    check::command,
    limits,
    service::slots,
    syntax::{
        Table, Value,
        files::{Reader, SingleFile},
        vocabulary,
    },
};

const DEFAULT_MAX_FLOWS: u32 = 2_000_000;
const XDP_MODES: &[(&str, XdpMode)] =
    &[("auto", XdpMode::Auto), ("native", XdpMode::Native), ("generic", XdpMode::Generic)];

/// Reads one file's text, which messages call `turnout.toml`.
pub fn parse(text: &str) -> Result<Config> {
    load(Path::new(SingleFile::PATH), &SingleFile(text))
}

/// The same, as [`load_draft`] would.
pub(crate) fn parse_draft(text: &str) -> Result<Config> {
    load_draft(Path::new(SingleFile::PATH), &SingleFile(text))
}

/// Reads a file and those that it names.
pub fn load(path: &Path, files: &dyn Files) -> Result<Config> {
    let config = load_draft(path, files)?;
    config.services.iter().try_for_each(|service| slots::refuse_gaps(service))?;
    Ok(config)
}

/// The same, but Redis's slots need not all have a backend, since `plan` says who should take them.
pub fn load_draft(path: &Path, files: &dyn Files) -> Result<Config> {
    let mut reader = Reader::new(files);
    let document = reader.main_file(path)?;
    let entries = document.parse()?;
    let root = Table::new(&document, &entries, 0);
    root.allow_only(&vocabulary::TOP_LEVEL)?;

    let cluster = cluster::read_member(root)?.map(Into::into);

    // Services come first, because a missing `interface` may only be misplaced in one of them.
    let mut catalog = Catalog::default();
    catalog.add_file(root)?;
    let interfaces =
        read_interfaces(root.require("interface", "the file", "\"eth0\" at the top")?)?;
    let xdp = root.get_or("xdp", XdpMode::Auto, |mode| mode.keyword(XDP_MODES))?;
    let claim = root.get_or("claim", true, Value::boolean)?;
    let announce = root.get("announce").map(announce::read).transpose()?;
    let max_flows =
        root.get_or("max_flows", DEFAULT_MAX_FLOWS, |count| count.integer(limits::MAX_FLOWS))?;
    let notify = root.get("notify").map(command::read).transpose()?;
    let seed = root.get_or("hash_seed_file", Seed::DEFAULT, |value| {
        let path = value.directory().join(value.nonempty_text("a file's path")?);
        // Were a glob to match it, a syntax error would quote the secret.
        reader.exclude(&path);
        seed::read(value, &path, files)
    })?;

    let sync = root.get("sync").map(|value| sync::read(value, cluster.is_some())).transpose()?;

    let (mut named, mut strays) = (document.named.take(), Vec::new());
    for entry in root.get("include").into_iter().flat_map(Value::items) {
        for document in reader.included_files(entry)? {
            let entries = document.parse().and_then(|entries| {
                Table::new(&document, &entries, 0).allow_only(&vocabulary::INCLUDED_FILE)?;
                Ok(entries)
            });
            match entries {
                Ok(entries) => catalog.add_file(Table::new(&document, &entries, 0))?,
                Err(error) => strays.push((files.canonical(&document.path), error)),
            }
            named.append(&mut document.named.borrow_mut());
        }
    }
    // A glob may match a password that only a later file names, and the error would quote it.
    if let Some((_, error)) = strays.into_iter().find(|(path, _)| !named.contains(path)) {
        return Err(error);
    }
    let services = catalog.finish()?;
    announce::refuse_idle_withdrawals(root, &services)?;
    let http = root.get("http").map(web::read).transpose()?;
    let own = Config {
        interfaces,
        xdp,
        claim,
        announce,
        http,
        seed,
        max_flows,
        notify,
        cluster,
        sync,
        services: Vec::new(),
    };
    own.with_services(services)
}

fn read_interfaces(list: Value) -> Result<Vec<At<String>>> {
    let mut seen = FxHashSet::default();
    let items = list.nonempty_items("name at least one device")?;
    items
        .map(|item| match item.nonempty_text("a device name such as \"eth0\"")? {
            name if !is_device_name(name) => Err(item.error(
                "is not a device name, which has at most 15 bytes and no space, / or :; write it \
                 as `ip link` shows it, and several as a list",
            )),
            name if !seen.insert(name) => Err(item.error("is listed twice; remove one")),
            name => Ok(item.locate(name.to_owned())),
        })
        .collect()
}

/// The kernel's rule, from `dev_valid_name`.
fn is_device_name(name: &str) -> bool {
    name.len() <= 15
        && !matches!(name, "." | "..")
        && !name.contains(|c: char| c == '/' || c == ':' || c.is_whitespace() || c.is_control())
}
