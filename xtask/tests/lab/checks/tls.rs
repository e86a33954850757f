//! nginx with certificates, and with gRPC behind it.

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, date_time_ymd,
};
use xtask::lab::Lab;

use super::{expect, protocols::HealthServer, start_expecting};

const NAME: &str = "www.test";

pub fn authority(name: &str) -> Result<CertifiedIssuer<'static, KeyPair>> {
    let mut params = CertificateParams::new([NAME.to_owned()])?;
    params.distinguished_name.push(DnType::CommonName, name);
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    Ok(CertifiedIssuer::self_signed(params, KeyPair::generate()?)?)
}

#[test]
fn certificates_are_verified_unless_the_file_says_otherwise() -> Result<()> {
    let lab = Lab::new(1)?;
    let (ours, other, key) = (authority("ours")?, authority("other")?, KeyPair::generate()?);
    let good = CertificateParams::new([NAME.to_owned()])?;
    let mut old = good.clone();
    old.not_after = date_time_ymd(2001, 1, 1);
    let signed = |params: &CertificateParams| -> Result<String> {
        Ok(params.signed_by(&key, &ours)?.pem() + &key.serialize_pem())
    };
    let mut servers = String::new();
    for (port, options, version, pem) in [
        (443, "", "1.3", signed(&good)?),
        (444, "", "1.2", signed(&good)?),
        (445, "", "1.3", signed(&old)?),
        (446, "", "1.3", other.pem() + &other.key().serialize_pem()),
        (447, "http2", "1.3", signed(&good)?),
    ] {
        let file = format!("/run/lab/{port}.pem");
        lab.backends[0].write(&file, pem)?;
        servers += &format!(
            "server {{ listen {port} ssl {options}; ssl_protocols TLSv{version}; \
             ssl_certificate {file}; ssl_certificate_key {file}; \
             location = / {{ return 200 '$ssl_server_name $http_host'; }} \
             location /grpc {{ grpc_pass 127.0.0.1:50051; }} }}"
        );
    }
    let _grpc = HealthServer::start(&lab.backends[0])?;
    let _nginx = lab.backends[0].start_nginx_with(&[80], &servers)?;
    lab.balancer.write("/run/lab/ours.pem", ours.pem())?;
    lab.balancer.write("/run/lab/other.pem", other.pem())?;

    let https = |port, keys: &str| format!("type = 'https', port = {port}, {keys}");
    let trusting = |ca| format!("server_name = '{NAME}', ca_file = '{ca}.pem'");
    let cases = [
        (https(443, &trusting("other")), "not signed by a trusted CA; set ca_file"),
        (https(443, &format!("{}, contains = '{NAME} {NAME}'", trusting("ours"))), "up"),
        (https(444, &trusting("ours")), "up"),
        (https(443, "host = 'wrong.test', ca_file = 'ours.pem'"), "is not for wrong.test"),
        (https(443, &format!("host = '{NAME}'")), "set ca_file"),
        (https(445, &trusting("ours")), "has expired"),
        (https(445, "verify = false"), "up"),
        (https(446, &trusting("other")), "up"),
        (https(446, &trusting("ours")), "not signed by a trusted CA"),
        (https(446, "host = 'wrong.test', ca_file = 'other.pem'"), "is not for wrong.test"),
        (https(80, "verify = false"), "the answer is not TLS"),
        (format!("type = 'grpc', port = 447, {}", trusting("ours")), "up"),
        (format!("type = 'grpc', port = 447, {}", trusting("other")), "not signed"),
        ("type = 'grpc', port = 447".to_owned(), "does `tls` match"),
    ];
    let turnout = start_expecting(&lab, &cases)?;

    let bundle = format!("\u{feff}{}{}", ours.pem(), other.pem()).replace('\n', "\r\n");
    lab.balancer.write("/run/lab/other.pem", bundle)?;
    turnout.run("reload")?;
    expect(&turnout, 0, "web-1", "up")
}
