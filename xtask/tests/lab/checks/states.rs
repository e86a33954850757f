//! Traffic follows what the checks say.

use anyhow::Result;
use xtask::lab::{Lab, Turnout, WEB_ROOT, wait_until};

use super::{FAST, expect};
use crate::support::farm::{Farm, WEB, web_config};

#[test]
fn traffic_follows_all_sixteen_states_of_four_backends() -> Result<()> {
    let farm = Farm::new(4)?;
    let check = format!("check = {{ type = 'http', path = '/files/up', rise = 1, {FAST} }}");
    let turnout = Turnout::started(&farm.balancer, &(web_config(&farm.backends) + &check))?;
    let page = format!("{WEB_ROOT}/files/up");
    for state in 0..16 {
        let is_up = |index: usize| state >> index & 1 == 1;
        let mut expected = Vec::new();
        for (index, backend) in farm.backends.iter().enumerate() {
            match is_up(index) {
                true => backend.write(&page, "")?,
                false => drop(backend.run(&format!("rm -f {page}"))?),
            }
            // With all down, all are tried.
            expected.extend((is_up(index) || state == 0).then(|| backend.name.clone()));
        }
        for (index, backend) in farm.backends.iter().enumerate() {
            expect(&turnout, "web", &backend.name, if is_up(index) { "up" } else { "status 404" })?;
        }
        assert_eq!(farm.answering(WEB)?, expected, "{state:04b}");
    }
    Ok(())
}

#[test]
fn a_share_follows_the_load_that_its_backend_reports() -> Result<()> {
    // Each of the first backend's files stands for one value of the header.
    let server = format!(
        "server {{ listen 81; set $load 0; if (-f {WEB_ROOT}/busy) {{ set $load 75; }} \
         if (-f {WEB_ROOT}/leaving) {{ set $load draining; }} \
         add_header Turnout-Load $load; return 200; }}"
    );
    let farm = Farm::serving(Lab::new(2)?, |node| node.start_nginx_with(&[80], &server))?;
    let check = format!("check = {{ type = 'http', port = 81, {FAST} }}");
    let turnout = Turnout::started(&farm.balancer, &(web_config(&farm.backends) + &check))?;
    let slots = || Ok::<_, anyhow::Error>(turnout.backend("web", "web-1")?["slots"].as_u64());
    let digest = turnout.service("web")?["table_digest"].clone();

    farm.backends[0].write(format!("{WEB_ROOT}/busy"), "")?;
    // A quarter against a whole is a fifth of 65,537, give or take a step.
    wait_until("its share is a fifth", || Ok(matches!(slots()?, Some(11_000..15_000))))?;
    assert_eq!(turnout.backend("web", "web-1")?["state"], "up");

    farm.backends[0].write(format!("{WEB_ROOT}/leaving"), "")?;
    wait_until("it has no share", || Ok(slots()? == Some(0)))?;
    assert_eq!(farm.answering(WEB)?, ["web-2"]);

    farm.backends[0].run(&format!("rm {WEB_ROOT}/busy {WEB_ROOT}/leaving"))?;
    wait_until("the table is as it was", || Ok(turnout.service("web")?["table_digest"] == digest))
}
