//! QUIC connections, between quinn's client and servers, whose client changes address and port.

use std::sync::Arc;

use anyhow::Result;
use quinn::{
    ClientConfig, Connection, ConnectionId, ConnectionIdGenerator, Endpoint, EndpointConfig,
    ServerConfig, TokioRuntime,
    rustls::{RootCertStore, pki_types::PrivatePkcs8KeyDer},
};
use tokio::{runtime::Runtime, task::JoinSet, time::timeout};
use xtask::lab::Subnet;

use super::*;

const NAME: &str = "turnout.test";
const CONNECTIONS: usize = 20;
const IDS: [u32; 2] = [0x0a0b0c, 0x0a0b0d];

/// The plain QUIC-LB layout: a first byte, three of the server's ID, and a nonce.
struct Routable(u32);

impl ConnectionIdGenerator for Routable {
    fn generate_cid(&mut self) -> ConnectionId {
        let first = self.cid_len() as u32 - 1;
        ConnectionId::new(
            &[(first << 24 | self.0).to_be_bytes(), fastrand::u32(..).to_be_bytes()].concat(),
        )
    }

    fn cid_len(&self) -> usize {
        8
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

fn credentials() -> Result<(ServerConfig, ClientConfig)> {
    let made = rcgen::generate_simple_self_signed([NAME.into()])?;
    let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
    let mut roots = RootCertStore::empty();
    roots.add(made.cert.der().clone())?;
    let server = ServerConfig::with_single_cert(vec![made.cert.der().clone()], key.into())?;
    Ok((server, ClientConfig::with_root_certificates(Arc::new(roots))?))
}

/// Answers each stream with its ID.
fn serve(socket: UdpSocket, id: u32, credentials: ServerConfig) -> Result<()> {
    let mut config = EndpointConfig::default();
    config.cid_generator(move || Box::new(Routable(id)));
    let endpoint = Endpoint::new(config, Some(credentials), socket, Arc::new(TokioRuntime))?;
    tokio::spawn(async move {
        while let Some(incoming) = endpoint.accept().await {
            tokio::spawn(async move {
                let connection = incoming.await?;
                while let Ok((mut answer, mut question)) = connection.accept_bi().await {
                    question.read_to_end(1 << 20).await?;
                    answer.write_all(&id.to_be_bytes()).await?;
                }
                anyhow::Ok(())
            });
        }
    });
    Ok(())
}

async fn ask(connection: Connection) -> Result<Vec<u8>> {
    let (mut question, mut answer) = connection.open_bi().await?;
    question.write_all(&noise(5000)).await?;
    question.finish()?;
    Ok(answer.read_to_end(4).await?)
}

/// How many connections still answer within `patience` once their clients have moved.
fn survivors(mode: Mode, has_ids: bool, patience: Duration) -> Result<usize> {
    let (lab, runtime, (server, client)) = (Lab::new(2)?, Runtime::new()?, credentials()?);
    let (listen, mut backends, _inside) =
        (SERVICE.port(mode.service, 443), String::new(), runtime.enter());
    for (node, id) in lab.backends.iter().zip(IDS) {
        let own = node.address.port(mode.backends, 443);
        if !mode.is_nat() {
            node.hold(SERVICE)?;
        }
        serve(bind(node, if mode.is_nat() { own } else { listen })?, id, server.clone())?;
        let id = if has_ids { format!(", id = {id:#x}") } else { String::new() };
        backends += &format!("{{ address = '{}'{id} }},", own.ip());
    }
    let (forward, key) = (mode.forward, if has_ids { "quic_lb = { id_length = 3 }" } else { "" });
    let _turnout = Turnout::started(
        &lab.balancer,
        &format!(
            "interface = '{INTERFACE}'\n[service.quic]\nlisten = '{listen}/udp'\n\
             forward = '{forward}'\ncheck = 'none'\nbackends = [{backends}]\n{key}"
        ),
    )?;
    let [home, away] = [2, 3].map(|host| Subnet::CLIENTS.host(host).port(mode.service, 0));
    lab.client.run(&format!("ip address add {} dev {INTERFACE} nodad", away.ip()))?;

    runtime.block_on(async {
        let (mut first_answers, mut moved) = (Vec::new(), JoinSet::new());
        for _ in 0..CONNECTIONS {
            let (socket, tokio) = (bind(&lab.client, home)?, Arc::new(TokioRuntime));
            let endpoint = Endpoint::new(EndpointConfig::default(), None, socket, tokio)?;
            let connection = endpoint.connect_with(client.clone(), listen, NAME)?.await?;
            let first = ask(connection.clone()).await?;
            first_answers.push(first.clone());
            endpoint.rebind(bind(&lab.client, away)?)?;
            moved.spawn(async move {
                matches!(timeout(patience, ask(connection)).await, Ok(Ok(again)) if again == first)
            });
        }
        assert!(IDS.iter().all(|id| first_answers.contains(&id.to_be_bytes().into())));
        Ok(moved.join_all().await.into_iter().filter(|has_survived| *has_survived).count())
    })
}

#[test]
fn all_survive_with_quic_lb() -> Result<()> {
    let tunnel = Mode { forward: "gue", ..Mode::FULL_6 };
    for mode in [Mode { forward: "l2", ..Mode::FULL_4 }, tunnel, Mode::FULL_4, Mode::FULL_6_TO_4] {
        assert_eq!(survivors(mode, true, Duration::from_secs(20))?, CONNECTIONS, "{mode:?}");
    }
    Ok(())
}

#[test]
fn only_some_survive_without() -> Result<()> {
    for mode in [Mode { forward: "l2", ..Mode::FULL_4 }, Mode::FULL_4] {
        let survivors = survivors(mode, false, Duration::from_secs(2))?;
        assert!((1..CONNECTIONS).contains(&survivors), "{survivors} in {mode:?}");
    }
    Ok(())
}
