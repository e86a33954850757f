//! A limit on what another server can make us read.

use tokio::io::{self, AsyncRead, AsyncReadExt, AsyncWrite};

/// `stream`, which ends once `limit` bytes have been read from it.
pub fn stream<S>(stream: S, limit: u64) -> impl AsyncRead + AsyncWrite + Send + Unpin + 'static
where
    S: AsyncRead + AsyncWrite + Send + 'static,
{
    let (reader, writer) = io::split(stream);
    io::join(reader.take(limit), writer)
}
