use lb_core::config::{Config, ConfigError};

use crate::{assert_refused, files::load};

const KEY: &[u8] = b"0123456789abcdef";

/// `keys` are from line 4.
fn with(keys: &str, key: &[u8]) -> Result<Config, ConfigError> {
    load(format!("interface = 'eth0'\ninclude = '*'\n[sync]\n{keys}"), &[("etc/key", key)])
}

fn with_key(key: &[u8]) -> Result<Config, ConfigError> {
    with("key_file = 'key'\nlisten = '10.0.0.2'\npeers = '10.0.0.3'", key)
}

#[test]
fn a_peer_has_the_port_of_listen_unless_it_names_one() {
    for (listen, peers, expected) in [
        ("10.0.0.2", "'10.0.0.3'", "10.0.0.2:7400 [10.0.0.3:7400]"),
        ("0.0.0.0:9", "['10.0.0.3', ' 127.0.0.1:8 ']", "0.0.0.0:9 [10.0.0.3:9, 127.0.0.1:8]"),
        ("[::]:9", "['fd00::3', '[fd00::4]:8']", "[::]:9 [[fd00::3]:9, [fd00::4]:8]"),
    ] {
        let keys = format!("listen = '{listen}'\npeers = {peers}\nkey_file = 'key'");
        let sync = with(&keys, KEY).unwrap().sync.unwrap();
        assert_eq!(format!("{} {:?}", *sync.listen, sync.peers), expected);
    }
}

#[test]
fn a_key_is_the_same_however_it_was_saved_and_is_never_shown() {
    let plain = with_key(KEY).unwrap();
    for saved in [&b"0123456789abcdef\n"[..], b"\xef\xbb\xbf0123456789abcdef\r\n\r\n"] {
        assert_eq!(with_key(saved).unwrap(), plain);
    }
    assert_ne!(with_key(b"0123456789abcdeg").unwrap(), plain);
    assert!(format!("{plain:?}").contains("key: SyncKey(..)"));
}

#[test]
fn mistakes_are_explained() {
    assert_refused(with_key(b"short\n           "), "etc/main:4", "under 16 bytes");
    assert_refused(with_key(&[b'k'; 5000]), "etc/main:4", "over the limit of 4096 bytes");
    let many = format!("listen = '10.0.0.2'\npeers = [{}]", "'10.0.0.3',".repeat(257));
    for (keys, line, expected) in [
        ("", 3, "has no listen"),
        ("listen = '10.0.0.2'", 3, "has no peers"),
        ("listen = '10.0.0.2'\npeers = []", 3, "has no key_file"),
        ("listen = '10.0.0.2'\npeers = []\nkey_file = 'absent'", 6, "cannot be read"),
        ("listen = '10.0.0.2:0'", 4, "invalid port"),
        ("listen = 7400", 4, "cannot be a number"),
        ("listen = '10.0.0.2'\npeers = 'lb-2:7400'", 5, "is a host name"),
        ("listen = '10.0.0.2'\npeers = '0.0.0.0'", 5, "the wildcard address"),
        ("listen = '10.0.0.2'\npeers = 'fd00::3'", 5, "another IP family"),
        ("peer = '10.0.0.3'", 4, "did you mean \"peers\""),
        ("claim = false", 4, "move it up"),
        (&many, 5, "over the limit of 256 peers"),
    ] {
        assert_refused(with(keys, KEY), &format!("etc/main:{line}"), expected);
    }
}
