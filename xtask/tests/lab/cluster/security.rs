//! An etcd that asks for TLS, a certificate and a login.

use anyhow::Result;
use rcgen::{CertificateParams, DnType, KeyPair};
use xtask::lab::{Etcd, INTERFACE, Lab, Security, Turnout};

use super::{BACKENDS, wait_for_status, web};
use crate::{checks::tls::authority, support::assert_refused};

const TLS: &str = "ca_file = 'ca.pem'\ncert_file = 'cert.pem'\nkey_file = 'key.pem'\n";
const LOGIN: &str = "user = 'balancer'\npassword_file = 'password'\n";

#[test]
fn only_those_that_etcd_trusts_get_in() -> Result<()> {
    let lab = Lab::new(0)?;
    let (server, node) = (lab.add_near("etcd", 31)?, &lab.balancer);
    let (ours, key) = (authority("ours")?, KeyPair::generate()?);
    let mut params = CertificateParams::new([server.address.v4.to_string()])?;
    params.distinguished_name.push(DnType::CommonName, "nobody");
    let certificate = params.signed_by(&key, &ours)?.pem();
    for (node, mark) in [(&server, ""), (node, "\u{feff}")] {
        node.write("/run/lab/ca.pem", format!("{mark}{}", ours.pem()))?;
        node.write("/run/lab/cert.pem", format!("{mark}{certificate}"))?;
        node.write("/run/lab/key.pem", format!("{mark}{}", key.serialize_pem()))?;
    }
    node.write("/run/lab/other.pem", authority("other")?.pem())?;
    node.write("/run/lab/password", "\u{feff}open sesame\r\n")?;
    node.write("/run/lab/wrong", "open barley")?;

    let security = Security {
        server_options:
            "--cert-file /run/lab/cert.pem --key-file /run/lab/key.pem --bcrypt-cost 4 \
                         --client-cert-auth --trusted-ca-file /run/lab/ca.pem"
                .into(),
        client_options: "--cacert /run/lab/ca.pem --cert /run/lab/cert.pem --key /run/lab/key.pem \
                         --user root:root"
            .into(),
    };
    let mut etcd = Etcd::start_with(&[server], security)?;
    for command in [
        "user add root:root",
        "user grant-role root root",
        "user add 'balancer:open sesame'",
        "role add lab",
        "role grant-permission lab --prefix readwrite /turnout/lab/",
        "user grant-role balancer lab",
        "auth enable",
    ] {
        etcd.control(command)?;
    }

    let table = etcd.table();
    let status = |file: String| {
        node.write("/run/lab/other.toml", file)?;
        node.try_run("turnout cluster status --config /run/lab/other.toml")
    };
    let good = format!("{table}{TLS}{LOGIN}");
    for (file, word) in [
        (good.replace("ca.pem", "other.pem"), "invalid peer certificate"),
        (format!("{table}ca_file = 'ca.pem'\n{LOGIN}"), "cannot use etcd"),
        (good.replace("'password'", "'wrong'"), "invalid user ID or password"),
        (format!("{table}{TLS}"), "permission denied"),
        (good.replace("'lab'", "'other'"), "permission denied"),
    ] {
        let output = status(file)?;
        assert_refused(&output, &[word]);
        assert!(!output.stderr.contains("open "), "{output:?}");
    }

    let member =
        Turnout::started(node, &format!("interface = '{INTERFACE}'\nmax_flows = 8\n{good}"))?;
    node.write(
        "/run/lab/services.toml",
        web(&BACKENDS[..1], "").replace("10.0.0.11", "10.0.0.31"),
    )?;
    // The member's token ends with the server.
    etcd.restart(0)?;
    etcd.wait_for_quorum()?;
    wait_for_status(&member, "it has logged in anew", |status| {
        status["cluster"]["problems"][0].is_null() && status["cluster"]["connected"] == true
    })?;
    member.run("cluster apply /run/lab/services.toml")?;
    member.wait_for_state("web", "10.0.0.31", "down")?;
    assert!(member.run("cluster status")?.contains("1 member") && !member.log().contains("sesame"));

    etcd.control("put /turnout/lab/v2/shared/leader 1")?;
    assert_refused(&status(good)?, &["a later release"]);
    Ok(())
}
