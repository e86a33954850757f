use lb_core::config::parse;

use crate::{assert_refused, file_with};

/// Each case is one wrong line of a service, and part of the message for it.
#[track_caller]
pub fn assert_lines_refused(cases: &[(&str, &str)]) {
    for (line, expected) in cases {
        assert_refused(parse(&file_with(line)), "turnout.toml:3", expected);
    }
}

#[test]
fn a_message_in_full() {
    assert_eq!(
        parse(&file_with("table_size = 65536")).unwrap_err().to_string(),
        "turnout.toml:3: table_size 65536 is not a prime; write 65521 or 65537"
    );
}

#[test]
fn listens() {
    assert_lines_refused(&[
        ("listen = []", "listen [] is empty"),
        ("listen = 80", "listen 80 cannot be a number"),
        ("listen = '192.0.2.10'", "has no port"),
        ("listen = '[2001:db8::1]'", "has no port"),
        ("listen = ':80'", "has no specific address"),
        ("listen = '0.0.0.0:80'", "is the wildcard address"),
        ("listen = '[::]:80'", "is the wildcard address"),
        ("listen = '127.0.0.1:80'", "is a loopback address"),
        ("listen = '224.0.0.1:80'", "is a multicast address"),
        ("listen = '255.255.255.255:80'", "is the broadcast address"),
        ("listen = '[::ffff:192.0.2.1]:80'", "write it as 192.0.2.1"),
        ("listen = '2001:db8::1:80'", "needs brackets"),
        ("listen = '192.0.2.300:80'", "has no valid IP address"),
        ("listen = 'http://192.0.2.1:80'", "is a URL"),
        ("listen = '192.0.2.1:80, 192.0.2.1:81'", "write a list"),
        ("listen = '192.0.2.1:0'", "from 1 to 65535"),
        ("listen = '192.0.2.1:70000'", "from 1 to 65535"),
        ("listen = '192.0.2.1:80 81'", "has an invalid port"),
        ("listen = '192.0.2.1:90-80'", "write 80-90"),
        ("listen = '192.0.2.1:80/sctp'", "/tcp or /udp"),
        ("listen = ['192.0.2.1:80-90', '192.0.2.1:90']", "overlaps \"192.0.2.1:80-90\""),
        ("listen = '192.0.2.1:*'", "default tcp check no port to try; add check = { type"),
    ]);
}

#[test]
fn backends() {
    assert_lines_refused(&[
        ("backends = []", "is empty"),
        ("backends = [['10.0.0.1']]", "cannot be a list"),
        ("backends = '10.0.0.1:8080'", "only NAT can change; write \"10.0.0.1\""),
        ("backends = '[2001:db8::1]:80'", "has a port"),
        ("backends = '010.0.0.1'", "has no valid IP address"),
        ("backends = '10.0.0.1 1'", "has no valid IP address"),
        ("backends = '::1'", "is a loopback address"),
        ("backends = 'fe80::1'", "is link-local"),
        ("backends = 'fe80::1%eth0'", "has a zone"),
        ("backends = '192.0.2.10'", "service \"web\" listens on at turnout.toml:4"),
        ("backends = ['2001:db8::1', '2001:DB8:0::1']", "already listed at turnout.toml:3"),
        ("backends = ['10.0.0.1', { address = '10.0.0.1', name = 'b' }]", "already listed"),
        ("backends = ['10.0.0.1', { address = '10.0.0.2', name = '10.0.0.1' }]", "already used"),
        ("backends = { name = 'a' }", "has no address"),
        ("backends = { address = '10.0.0.1', name = ' ' }", "is empty"),
        ("backends = { address = '10.0.0.1', name = \"a\\nb\" }", "has a control character"),
        ("backends = { address = '10.0.0.1', weight = 65536 }", "from 0 to 65535"),
        ("backends = { address = '10.0.0.1', weight = -1 }", "weight -1 is outside"),
        ("backends = { address = '10.0.0.1', weight = 0.5 }", "write a whole number"),
        ("backends = { address = '10.0.0.1', wieght = 1 }", "did you mean \"weight\"?"),
    ]);
}

#[test]
fn checks() {
    assert_lines_refused(&[
        ("check = []", "write \"none\""),
        ("check = false", "or \"none\""),
        ("check = ['tcp', 'none']", "contradicts"),
        ("check = ['tcp', { type = 'tcp', port = 80 }]", "listed twice"),
        ("check = 'htp'", "did you mean \"http\"?"),
        ("check = 'udp'", "write { type = \"udp\", port = PORT }"),
        ("check = 'http'\nlisten = '192.0.2.1:*'", "listen \"192.0.2.1:*\" names none"),
        ("check = { port = 80 }", "has no type"),
        ("check = { type = 'tcp', port = 0 }", "from 1 to 65535"),
        ("check = { type = 'tcp', path = '/' }", "path \"/\" does not apply"),
        ("check = { type = 'ping', port = 7 }", "port 7 does not apply"),
        ("check = { type = 'tcp', interval = '0s' }", "from \"1ms\" to \"1d\""),
        ("check = { type = 'tcp', rise = 0 }", "from 1 to 1000"),
        ("check = { type = 'http', path = 'up' }", "does not start with /"),
        ("check = { type = 'http', path = '/a b' }", "write it as %20"),
        ("check = { type = 'http', path = \"/\\r\\nX: y\" }", "cannot hold '\\r'"),
        ("check = { type = 'http', host = \"a\\r\\nX: y\" }", "cannot hold '\\r'"),
        ("check = { type = 'http', status = 99 }", "from 100 to 599"),
        ("check = { type = 'http', status = '2xx' }", "\"200-299\""),
        ("check = { type = 'http', status = '299-200' }", "reversed"),
        ("check = { type = 'http', contains = '' }", "is empty"),
    ]);
}

#[test]
fn other_service_keys() {
    assert_lines_refused(&[
        ("forward = 'NAT'", "\"full-nat\" (backends need nothing"),
        ("forward = 'dsr'", "write \"full-nat\", \"dnat\", \"l2\", \"ipip\", \"gue\" or \"gre\""),
        ("track = 'on_change'", "did you mean \"on-change\"?"),
        ("backend = '10.0.0.1'", "did you mean \"backends\"?"),
        ("xdp = 'native'", "move it up"),
        ("table_size = 1048574", "from 2 to 1048573"),
        ("table_size = 2\nbackends = ['10.0.0.1', '10.0.0.2', '10.0.0.3']", "at least 3"),
        ("source = '10.0.0.5/24'", "\"10.0.0.5\" for the one address, or \"10.0.0.0/24\""),
        ("source = '10.0.0.0/33'", "from 1 to 32"),
        ("source = '0.0.0.0/0'", "wildcard"),
        ("source = ['10.0.0.1', '10.0.0.1/32']", "listed twice"),
        ("idle_timeout = '0s'", "{ udp = \"0s\" }"),
        ("idle_timeout = { udp = '8d' }", "to \"7d\""),
        ("drain_timeout = 30", "with its unit"),
        ("drain_timeout = 'soon'", "is not a duration"),
        ("down_grace = '366d'", "to \"365d\""),
    ]);
}

#[test]
fn whole_files() {
    let web = file_with("");
    let wide = "[service.all]\nlisten = '192.0.2.10:1-99'\nforward = 'l2'\nbackends = '10.0.0.1'";
    for (text, line, expected) in [
        ("", 1, "has no interface"),
        ("interfaces = 'eth0'", 1, "did you mean \"interface\"?"),
        ("interface = ['a',\n'a']", 2, "listed twice"),
        ("interface = 'eth0:1'", 1, "is not a device name"),
        ("interface = 'sixteen-letters0'", 1, "at most 15 bytes"),
        ("max_flows = 7\ninterface = 'a'", 1, "from 8 to 100000000"),
        ("\ninterface = eth0", 2, "`interface = eth0` is not valid TOML"),
        ("interface = “eth0”", 1, "curly quotes"),
        ("interface =\u{a0}'eth0'", 1, "no-break"),
        ("interface = 'eth0'\rxdp = 'auto'\r", 1, "LF or CRLF"),
        ("interface = ['eth0'\n\n", 1, "is not valid TOML"),
        ("interface = 'a'\ninterface = 'b'", 2, "write each key once"),
        ("listen = '192.0.2.1:80'", 1, "below its [service.NAME] line"),
        ("[service.a]\ninterface = 'eth0'", 2, "move it up"),
        ("[service]\nlisten = '192.0.2.1:80'", 2, "write a [service.NAME] line"),
        ("[[service]]", 1, "write a [service.NAME] line"),
        ("\n[service.a]\nforward = 'l2'", 2, "service \"a\" has no listen"),
        ("\n[service.example.com]\nforward = 'l2'", 2, "[service.\"example.com\"]"),
        ("[service.'']", 1, "is empty"),
        (&format!("[service.{}]", "n".repeat(129)), 1, "limit of 128 bytes"),
        (&format!("{web}[service.web]"), 7, "already defined at turnout.toml:2"),
        (&format!("{web}[service.' web']"), 7, "already defined at turnout.toml:2"),
        (&format!("{web}{wide}"), 8, "\"192.0.2.10:80\" of service \"web\" at turnout.toml:4"),
        (&format!("interface = {}", "[".repeat(100_000)), 1, "is not valid TOML"),
    ] {
        assert_refused(parse(text), &format!("turnout.toml:{line}"), expected);
    }
}
