//! The `dns` check.

use std::time::Duration;

use hickory_proto::{
    ProtoError,
    op::{Header, Message, MessageType, OpCode, Query},
    rr::Name,
    serialize::binary::BinDecodable,
};
use lb_core::{
    checks::replies,
    config::{DnsCheck, Protocol},
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{
    failure::{Failure, within},
    target::Target,
    tcp, udp,
};

pub async fn probe(target: Target, check: &DnsCheck, limit: Duration) -> Result<(), Failure> {
    let id = fastrand::u16(..);
    let question = question(check, id).map_err(|error| Failure::Backend(error.to_string()))?;
    let answer = match check.protocol {
        Protocol::Udp => within(limit, ask_by_udp(target, &question)).await,
        Protocol::Tcp => within(limit, ask_by_tcp(target, &question)).await,
    }?;
    // The header says all that counts, even of an answer that was truncated.
    let header = Header::from_bytes(&answer).ok().map(|header| header.metadata);
    let header = header
        .filter(|header| header.id == id && header.message_type == MessageType::Response)
        .ok_or_else(|| Failure::Backend("the answer is not a DNS response to the query".into()))?;
    let fault = replies::dns::fault(check, header.response_code.into());
    fault.map_or(Ok(()), |fault| Err(Failure::Backend(fault)))
}

fn question(check: &DnsCheck, id: u16) -> Result<Vec<u8>, ProtoError> {
    let mut message = Message::new(id, MessageType::Query, OpCode::Query);
    message.metadata.recursion_desired = true;
    message.add_query(Query::query(Name::from_ascii(&check.name)?, check.record_type.into()));
    message.to_vec()
}

async fn ask_by_udp(target: Target, question: &[u8]) -> Result<Vec<u8>, Failure> {
    let socket = udp::connect(target)?;
    socket.send(question).await?;
    let mut answer = vec![0; 512];
    let length = socket.recv(&mut answer).await?;
    answer.truncate(length);
    Ok(answer)
}

/// RFC 1035, section 4.2.2: each message follows its length.
async fn ask_by_tcp(target: Target, question: &[u8]) -> Result<Vec<u8>, Failure> {
    let mut stream = tcp::connect(target).await?;
    stream.write_all(&[&(question.len() as u16).to_be_bytes(), question].concat()).await?;
    let mut answer = vec![0; stream.read_u16().await?.into()];
    stream.read_exact(&mut answer).await?;
    Ok(answer)
}
