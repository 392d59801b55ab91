//! A TCP relay on loopback that has the latency and bandwidth of a slow link, for a server that has no such setting.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::Runtime;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

const PACKET_BYTES: usize = 64 << 10;
/// A sender may be this far ahead of the link, so that a late wake-up leaves no gap on it.
const QUEUE: Duration = Duration::from_millis(20);

pub struct SlowLink {
    /// Such as `http://127.0.0.1:40000`.
    pub origin: String,
    up: Arc<Direction>,
    down: Arc<Direction>,
    _runtime: Runtime,
}

/// All connections share it.
struct Direction {
    bits_per_second: u64,
    delay: Duration,
    free_at: Mutex<Instant>,
    bytes: AtomicU64,
}

impl SlowLink {
    pub fn to(origin: &str, round_trip: Duration, bits_per_second: u64) -> Result<Self> {
        let runtime = Runtime::new()?;
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0"))?;
        let server = origin.trim_start_matches("http://").to_owned();
        let direction = || {
            let free_at = Mutex::new(Instant::now());
            Arc::new(Direction { bits_per_second, delay: round_trip / 2, free_at, bytes: AtomicU64::new(0) })
        };
        let origin = format!("http://{}", listener.local_addr()?);
        let up = direction();
        let down = direction();
        let directions = [up.clone(), down.clone()];
        runtime.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(relay(client, server.clone(), directions.clone()));
            }
        });
        Ok(Self { origin, up, down, _runtime: runtime })
    }

    /// The bytes that have gone in the busier direction since the last call.
    pub fn take_bytes(&self) -> u64 {
        self.up.bytes.swap(0, Relaxed).max(self.down.bytes.swap(0, Relaxed))
    }
}

async fn relay(client: TcpStream, server: String, [up, down]: [Arc<Direction>; 2]) -> io::Result<()> {
    // The handshake takes a round trip.
    sleep(up.delay + down.delay).await;
    let server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (from_client, to_client) = client.into_split();
    let (from_server, to_server) = server.into_split();
    tokio::try_join!(up.carry(from_client, to_server), down.carry(from_server, to_client))?;
    Ok(())
}

impl Direction {
    async fn carry(&self, mut from: OwnedReadHalf, mut to: OwnedWriteHalf) -> io::Result<()> {
        let (sender, mut in_flight) = mpsc::channel(256);
        let send = async move {
            loop {
                let mut packet = Vec::with_capacity(PACKET_BYTES);
                if from.read_buf(&mut packet).await? == 0 {
                    return io::Result::Ok(());
                }
                let sent_at = self.book(packet.len());
                sender.send((sent_at + self.delay, packet)).await.map_err(io::Error::other)?;
                sleep_until(sent_at - QUEUE).await;
            }
        };
        let deliver = async move {
            while let Some((due, packet)) = in_flight.recv().await {
                sleep_until(due).await;
                to.write_all(&packet).await?;
            }
            to.shutdown().await
        };
        tokio::try_join!(send, deliver)?;
        Ok(())
    }

    /// Returns when the last of the bytes leaves.
    fn book(&self, bytes: usize) -> Instant {
        self.bytes.fetch_add(bytes as u64, Relaxed);
        let mut free_at = self.free_at.lock();
        *free_at =
            Instant::now().max(*free_at) + Duration::from_secs_f64(bytes as f64 * 8.0 / self.bits_per_second as f64);
        *free_at
    }
}
