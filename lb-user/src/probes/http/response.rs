//! Reads the one response of a connection. hyper's client would set up channels and buffers for
//! many, thousands of times a second, so this uses only the parser below it.

use httparse::{EMPTY_HEADER, Header, Status};
use lb_core::checks::replies::load::Load;
use tokio::io::{self, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader, Take};

use crate::probes::failure::Failure;

/// For the head, and again for the body as it is sent.
const MAX_BYTES: u64 = 64 << 10;
const MAX_HEADERS: usize = 100;
/// Enough for most answers to a check.
const BUFFER_BYTES: usize = 1 << 10;

pub struct Response<S> {
    pub status: u16,
    pub load: Load,
    framing: Framing,
    stream: Take<BufReader<S>>,
}

/// Where the body ends (RFC 9112, section 6.3).
enum Framing {
    Length(u64),
    Chunks,
    UntilClosed,
}

impl<S: AsyncRead + Unpin> Response<S> {
    pub async fn read_head(stream: S, load_header: &str) -> Result<Self, Failure> {
        let mut stream = BufReader::with_capacity(BUFFER_BYTES, stream).take(MAX_BYTES);
        let mut head = Vec::with_capacity(BUFFER_BYTES);
        loop {
            let is_first = head.is_empty();
            let length = stream.read_until(b'\n', &mut head).await.map_err(failure)?;
            // The first line shows a server that speaks something else, and an empty one is last.
            if !is_first && length > "\r\n".len() {
                continue;
            }
            let mut headers = [EMPTY_HEADER; MAX_HEADERS];
            let mut parsed = httparse::Response::new(&mut headers);
            match (parsed.parse(&head).map_err(|_| invalid())?, parsed.code) {
                // The real answer follows.
                (Status::Complete(_), Some(100 | 102..=199)) => head.clear(),
                (Status::Complete(_), Some(status)) => {
                    let load = values(parsed.headers, load_header).next();
                    let load = load.map_or(Load::IDLE, Load::parse);
                    let framing = Framing::of(status, parsed.headers).ok_or_else(invalid)?;
                    stream.set_limit(MAX_BYTES);
                    return Ok(Self { status, load, framing, stream });
                }
                _ if stream.limit() == 0 => return Err(invalid()),
                _ if length == 0 => return Err(cut_short()),
                _ => {}
            }
        }
    }

    /// As much as is within the limit. After a failure, `body` has what came before it.
    pub async fn read_body(mut self, body: &mut Vec<u8>) -> Result<(), Failure> {
        let outcome = match self.framing {
            Framing::Length(length) => self.read_exactly(length, body).await,
            Framing::Chunks => self.read_chunks(body).await,
            Framing::UntilClosed => self.stream.read_to_end(body).await.map(drop).map_err(failure),
        };
        if self.stream.limit() == 0 { Ok(()) } else { outcome }
    }

    async fn read_chunks(&mut self, body: &mut Vec<u8>) -> Result<(), Failure> {
        loop {
            match httparse::parse_chunk_size(&self.read_line().await?).map_err(|_| invalid())? {
                Status::Complete((_, 0)) => return Ok(()),
                Status::Complete((_, length)) => self.read_exactly(length, body).await?,
                Status::Partial => return Err(cut_short()),
            }
            self.read_line().await?;
        }
    }

    async fn read_line(&mut self) -> Result<Vec<u8>, Failure> {
        let mut line = Vec::new();
        self.stream.read_until(b'\n', &mut line).await.map_err(failure)?;
        Ok(line)
    }

    async fn read_exactly(&mut self, length: u64, body: &mut Vec<u8>) -> Result<(), Failure> {
        let read = (&mut self.stream).take(length).read_to_end(body).await.map_err(failure)?;
        if read as u64 == length { Ok(()) } else { Err(cut_short()) }
    }
}

impl Framing {
    fn of(status: u16, headers: &[Header]) -> Option<Self> {
        let last_item = |name| values(headers, name).last()?.rsplit(|c| *c == b',').next();
        let last_item = |name| last_item(name).map(<[u8]>::trim_ascii);
        Some(match (status, last_item("Transfer-Encoding"), last_item("Content-Length")) {
            (101 | 204 | 304, ..) => Self::Length(0),
            (_, Some(coding), _) if coding.eq_ignore_ascii_case(b"chunked") => Self::Chunks,
            (_, None, Some(length)) => Self::Length(str::from_utf8(length).ok()?.parse().ok()?),
            _ => Self::UntilClosed,
        })
    }
}

fn values<'a>(headers: &[Header<'a>], name: &str) -> impl Iterator<Item = &'a [u8]> {
    headers.iter().filter(move |it| it.name.eq_ignore_ascii_case(name)).map(|it| it.value)
}

fn failure(error: io::Error) -> Failure {
    if error.kind() == io::ErrorKind::UnexpectedEof { cut_short() } else { error.into() }
}

fn invalid() -> Failure {
    Failure::Backend("the answer is not valid HTTP/1".into())
}

fn cut_short() -> Failure {
    Failure::Backend("the connection closed before a whole answer".into())
}
