//! A proxy such as `HTTPS_PROXY` names. One port speaks both HTTP's CONNECT and SOCKS5.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use tokio::io::{
    AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
    copy_bidirectional,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;

use crate::KeyPair;
use crate::listener::acceptor;

const SOCKS5: u8 = 5;

/// Makes tunnels until it is dropped. Whatever host is asked for, it connects to loopback.
pub struct ForwardProxy {
    /// Where it listens.
    pub address: SocketAddr,
    tunnels: Arc<Mutex<Vec<String>>>,
    _task: AbortOnDropHandle<()>,
}

trait Client: AsyncBufRead + AsyncWrite + Unpin {}
impl<T: AsyncBufRead + AsyncWrite + Unpin> Client for T {}

impl ForwardProxy {
    /// Starts one that wants `login`, which is `USER:PASSWORD`, and speaks TLS if given a key pair.
    pub async fn start(login: Option<&'static str>, tls: Option<&KeyPair>) -> Result<Self> {
        let tls = tls.map(acceptor).transpose()?;
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let (address, tunnels) = (listener.local_addr()?, Arc::<Mutex<Vec<_>>>::default());
        let log = tunnels.clone();
        let accept = async move {
            let mut tasks = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                let (tls, log) = (tls.clone(), log.clone());
                tasks.spawn(async move {
                    let client = match tls {
                        Some(tls) => Either::Left(tls.accept(client).await?),
                        None => Either::Right(client),
                    };
                    serve(BufReader::new(client), login, &log).await
                });
            }
        };
        Ok(Self { address, tunnels, _task: AbortOnDropHandle::new(tokio::spawn(accept)) })
    }

    /// The `HOST:PORT` of each tunnel since the last call, sorted and without repeats.
    pub fn take_tunnels(&self) -> Vec<String> {
        let mut tunnels = std::mem::take(&mut *self.tunnels.lock());
        tunnels.sort();
        tunnels.dedup();
        tunnels
    }
}

async fn serve(
    mut client: impl Client,
    login: Option<&str>,
    log: &Mutex<Vec<String>>,
) -> Result<()> {
    let target = match client.fill_buf().await?.first() {
        Some(&SOCKS5) => socks5(&mut client, login).await?,
        _ => connect(&mut client, login).await?,
    };
    let port = target.rsplit_once(':').context("no port")?.1.parse()?;
    log.lock().push(target);
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    Ok(copy_bidirectional(&mut client, &mut server).await.map(drop)?)
}

async fn connect(client: &mut impl Client, login: Option<&str>) -> Result<String> {
    let mut head = String::new();
    while client.read_line(&mut head).await? > "\r\n".len() {}
    let header = |it| format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(it));
    if login.is_some_and(|login| !head.contains(&header(login))) {
        client.write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n").await?;
        bail!("wrong password");
    }
    let target = head.strip_prefix("CONNECT ").and_then(|rest| rest.split(' ').next());
    let target = target.context("not a CONNECT")?;
    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    Ok(target.to_owned())
}

/// RFC 1928, with the passwords of RFC 1929.
async fn socks5(client: &mut impl Client, login: Option<&str>) -> Result<String> {
    client.read_u8().await?;
    let (offered, method) = (counted(client).await?, if login.is_some() { 2 } else { 0 });
    if !offered.as_bytes().contains(&method) {
        client.write_all(&[SOCKS5, 0xFF]).await?;
        bail!("no common method");
    }
    client.write_all(&[SOCKS5, method]).await?;
    if let Some(login) = login {
        client.read_u8().await?;
        let is_wrong = format!("{}:{}", counted(client).await?, counted(client).await?) != login;
        client.write_all(&[1, is_wrong.into()]).await?;
        if is_wrong {
            bail!("wrong password");
        }
    }
    let host = match client.read_u32().await?.to_be_bytes() {
        [SOCKS5, 1, 0, 1] => Ipv4Addr::from(client.read_u32().await?).to_string(),
        [SOCKS5, 1, 0, 3] => counted(client).await?,
        request => bail!("unsupported request {request:?}"),
    };
    let port = client.read_u16().await?;
    client.write_all(&[SOCKS5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(format!("{host}:{port}"))
}

/// A length of one byte, and that many bytes.
async fn counted(client: &mut impl Client) -> Result<String> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await?;
    Ok(String::from_utf8(bytes)?)
}
