//! The response codes that a `dns` check may accept.

pub const NOERROR: u16 = 0;
pub const NXDOMAIN: u16 = 3;
pub const REFUSED: u16 = 5;
/// RFC 1035, section 4.1.1.
pub const RCODES: [(&str, u16); 6] = [
    ("noerror", NOERROR),
    ("formerr", 1),
    ("servfail", 2),
    ("nxdomain", NXDOMAIN),
    ("notimp", 4),
    ("refused", REFUSED),
];
