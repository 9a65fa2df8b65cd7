//! A lasting address in front of a broker, whose connections a test can break.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::harness::unused_address;

pub struct Relay {
    pub address: SocketAddr,
    target: watch::Sender<SocketAddr>,
    muted: Arc<AtomicBool>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Self {
        let listener = TcpListener::bind(unused_address()).await.unwrap();
        let (address, target) = (listener.local_addr().unwrap(), watch::Sender::new(target));
        let relay = Self { address, target: target.clone(), muted: Arc::default() };
        let muted = relay.muted.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, target.subscribe(), muted.clone()));
            }
        });
        relay
    }

    /// Loses all that the broker says, until the next [`cut`](Self::cut).
    pub fn mute(&self) {
        self.muted.store(true, Ordering::Relaxed);
    }

    /// Breaks every connection. New ones go to `target`.
    pub fn cut(&self, target: SocketAddr) {
        self.target.send_replace(target);
        self.muted.store(false, Ordering::Relaxed);
    }
}

async fn carry(
    mut client: TcpStream,
    mut target: watch::Receiver<SocketAddr>,
    muted: Arc<AtomicBool>,
) -> std::io::Result<()> {
    let address = *target.borrow();
    let mut broker = TcpStream::connect(address).await?;
    client.set_nodelay(true)?;
    broker.set_nodelay(true)?;
    let ((mut from_client, mut to_client), (mut from_broker, mut to_broker)) =
        (client.split(), broker.split());
    let answers = async {
        let mut buffer = vec![0; 64 << 10];
        while let length @ 1.. = from_broker.read(&mut buffer).await? {
            if !muted.load(Ordering::Relaxed) {
                to_client.write_all(&buffer[..length]).await?;
            }
        }
        Ok(())
    };
    tokio::select! {
        biased;
        _ = target.changed() => Ok(()),
        ended = answers => ended,
        ended = tokio::io::copy(&mut from_client, &mut to_broker) => ended.map(drop),
    }
}
