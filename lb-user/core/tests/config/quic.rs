use crate::{assert_refused, config::parse, file_with, service_with};

fn keys(first: &str, second: &str) -> String {
    format!(
        "backends = [{{ address = '10.0.0.1', id = {first} }}, {second}]\n\
         listen = '192.0.2.10:443/udp'\nquic_lb = {{ id_length = 2 }}"
    )
}

#[test]
fn an_id_is_a_number_or_hexadecimal_bytes() {
    for written in ["2571", "0x0a0b", "'0A0B'", "' 0x0a0b '", "'0a:0b'"] {
        let service = service_with(&keys(written, ""));
        assert_eq!((service.quic_id_length, service.backends[0].id), (Some(2), Some(0x0a0b)));
    }
}

#[test]
fn ids_that_cannot_work_are_refused() {
    for (keys, expected) in [
        (keys("65536", ""), "from 0 to 65535"),
        (keys("'0a0b0c'", ""), "does not fit id_length = 2"),
        (keys("'0010'", ""), "write 10 or 0x0010"),
        (keys("1", "'10.0.0.2'"), "has no id"),
        (keys("1", "{ address = '10.0.0.2', id = '01' }"), "has the id of the one at"),
        ("backends = { address = '10.0.0.1', id = 1 }".into(), "add quic_lb"),
        ("quic_lb = { id_length = 2 }".into(), "needs a UDP listen"),
        ("quic_lb = { id_length = 16 }\nlisten = '192.0.2.1:443/udp'".into(), "from 1 to 15"),
    ] {
        assert_refused(parse(&file_with(&keys)), "turnout.toml:3", expected);
    }
}
