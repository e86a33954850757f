//! The output of `ipvsadm-save`, or a script of the same commands.

use std::{path::Path, time::Duration};

use rustc_hash::FxHashMap;

use super::{
    Result,
    draft::{Backend, Listen, Site, quoted},
    ipvs::{Method, PERSISTENCE, Virtual, note_tunnel_port},
    notes::Notes,
    statement::{Reader, Statement},
};
use crate::config::{Protocol, split_port};

/// An option by its short name if it has one, and the word after it unless that is an option too.
type Options<'a> = Vec<(&'a str, Option<&'a str>)>;

const LONG_NAMES: [(&str, &str); 15] = [
    ("--add-service", "-A"),
    ("--add-server", "-a"),
    ("--clear", "-C"),
    ("--tcp-service", "-t"),
    ("--udp-service", "-u"),
    ("--scheduler", "-s"),
    ("--persistent", "-p"),
    ("--sched-flags", "-b"),
    ("--ops", "-o"),
    ("--real-server", "-r"),
    ("--gatewaying", "-g"),
    ("--ipip", "-i"),
    ("--masquerading", "-m"),
    ("--weight", "-w"),
    ("--netmask", "-M"),
];

pub fn read(path: &Path, reader: &mut Reader, notes: &mut Notes) -> Result<Site> {
    let text = reader.text(path)?;
    let ports = PortNames::read(reader);
    let (mut virtuals, mut places) = (Vec::<Virtual>::new(), FxHashMap::default());
    for (at, line) in text.lines() {
        let words = line.split('#').next().unwrap_or_default().split_whitespace();
        let words = words.skip_while(|word| *word == "sudo" || word.ends_with("ipvsadm"));
        let words = words.flat_map(|word| word.splitn(2, '=')).map(String::from).collect();
        let statement = Statement { words, at, block: Vec::new() };
        let (mut options, at) = (options(&statement.words), &statement.at);
        let command = take(&mut options, &["-A", "-a", "-C"]).map(|it| it.0);
        let listen = take(&mut options, &["-t", "-u"]).and_then(|(kind, address)| {
            let (host, port) = ports.split(address?);
            let protocol = if kind == "-t" { Protocol::Tcp } else { Protocol::Udp };
            Some(Listen::new(host, port.filter(|port| *port != "0").unwrap_or("*"), protocol, at))
        });
        match (command, listen) {
            _ if statement.words.is_empty() => {}
            (Some("-C"), _) => (virtuals, places) = Default::default(),
            (Some("-A"), Some(listen)) => {
                places.insert(listen.text(), virtuals.len());
                virtuals.push(service(listen, &options, &statement, notes)?);
            }
            (Some(_), Some(listen)) => {
                let place = places.get(&listen.text()).ok_or_else(|| {
                    statement.error(format!("no earlier -A line adds {}", listen.text()))
                })?;
                virtuals[*place].servers.push(server(&options, &ports, &statement, notes)?);
            }
            (Some(_), None) => {
                notes.add(at, "left out: only -t and -u services have an equivalent")
            }
            (None, _) if statement.name() == "IP" => {
                return Err(
                    statement.error("this is a listing; import the output of `ipvsadm-save -n`")
                );
            }
            (None, _) => notes.unknown(&statement),
        }
    }
    let services = virtuals.into_iter().map(|it| it.finish(notes)).collect();
    Ok(Site { services, ..Site::default() })
}

fn options(words: &[String]) -> Options<'_> {
    let mut words = words.iter().map(String::as_str).peekable();
    let next = || {
        let name = words.next()?;
        let short = LONG_NAMES.iter().find(|(long, _)| *long == name).map_or(name, |it| it.1);
        Some((short, words.next_if(|word| !word.starts_with('-'))))
    };
    std::iter::from_fn(next).collect()
}

fn take<'a>(options: &mut Options<'a>, names: &[&str]) -> Option<(&'a str, Option<&'a str>)> {
    options.iter().position(|(name, _)| names.contains(name)).map(|place| options.remove(place))
}

fn service(
    listen: Listen,
    options: &Options,
    line: &Statement,
    notes: &mut Notes,
) -> Result<Virtual> {
    let has_no_port = listen.ports == "*";
    let mut service = Virtual::new(vec![listen], &line.at);
    if has_no_port {
        service.draft.checks.push((quoted("ping"), line.at.clone()));
    }
    for option in options {
        match *option {
            ("-s", Some(name)) => service.scheduler.0 = name.into(),
            ("-p", None) => service.persistence = Some(PERSISTENCE),
            ("-p", Some(time)) => {
                service.persistence = Some(Duration::from_secs(line.number(time)?))
            }
            ("-M", Some("255.255.255.255" | "128")) => {}
            ("-o", _) => service.is_one_packet = true,
            ("-b", Some(flags)) => {
                let unknown = flags.split(',').filter(|flag| !service.flag(flag));
                unknown.for_each(|flag| notes.unknown_word(&line.at, flag));
            }
            (name, _) => notes.unknown_word(&line.at, name),
        }
    }
    Ok(service)
}

fn server(
    options: &Options,
    ports: &PortNames,
    line: &Statement,
    notes: &mut Notes,
) -> Result<(Backend, Method)> {
    let (mut address, mut weight, mut method, mut tunnel) = (None, 1, "-g", Method::Ipip);
    for option in options {
        match *option {
            ("-r", Some(text)) => address = Some(ports.split(text)),
            ("-w", Some(text)) => weight = line.number(text)?,
            (name @ ("-g" | "-i" | "-m"), _) => method = name,
            ("--tun-type", Some(name)) if let Some(known) = Method::tunnel(name) => tunnel = known,
            ("--tun-port", Some(port)) => note_tunnel_port(port, &line.at, notes),
            ("--tun-nocsum", _) => {}
            (name, _) => notes.unknown_word(&line.at, name),
        }
    }
    let (host, port) = address.ok_or_else(|| line.error("-a needs -r and a server's address"))?;
    let method = match method {
        "-m" => Method::Nat,
        "-i" => tunnel,
        _ => Method::Route,
    };
    Ok((Backend { weight, ..Backend::new(host, port, &line.at) }, method))
}

/// Without `-n`, ipvsadm writes ports by their names.
struct PortNames(FxHashMap<String, String>);

impl PortNames {
    fn read(reader: &mut Reader) -> Self {
        // Without the file, each name is refused where it stands.
        let text = reader.text(Path::new("/etc/services")).map(|it| it.text).unwrap_or_default();
        let entries = text.lines().filter_map(|line| {
            let mut words = line.split_whitespace();
            Some((words.next()?.into(), words.next()?.split_once('/')?.0.into()))
        });
        Self(entries.collect())
    }

    fn split<'a>(&'a self, address: &'a str) -> (&'a str, Option<&'a str>) {
        let (host, port) = split_port(address);
        (host, port.map(|port| self.0.get(port).map_or(port, String::as_str)))
    }
}
