//! A proxy on loopback that loses replies, to make clients resend.

use std::collections::HashSet;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

/// Relays to the server on `port`, and gives its own port.
///
/// The first `CG.GET` of a key that contains `lose-CG.GET:` runs, but the connection closes in
/// place of its reply. The same goes for `CG.FILL`.
pub fn lossy_proxy(port: u16) -> io::Result<u16> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let own_port = listener.local_addr()?.port();
    let lost = Arc::new(Mutex::new(HashSet::new()));
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, _) = listener.accept()?;
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            let lost = lost.clone();
            thread::spawn(move || relay(&client, &server, &lost));
        }
    });
    Ok(own_port)
}

fn relay(client: &TcpStream, server: &TcpStream, lost: &Mutex<HashSet<String>>) {
    let fault = OnceLock::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            pump(server, client, |reply| {
                fault.get().is_none().then_some(reply)
            });
        });
        pump(client, server, |request| {
            let text = String::from_utf8_lossy(request);
            let lines: Vec<&str> = text.lines().collect();
            // A command's name, its key's length, its key.
            for window in lines.windows(3) {
                let (name, key) = (window[0], window[2]);
                if key.contains(&format!("lose-{name}:"))
                    && lost.lock().expect("no panic").insert(key.to_owned())
                {
                    fault.get_or_init(|| ());
                }
            }
            Some(request)
        });
    });
}

/// Copies what `pass` gives until that is `None`, then closes both ends.
fn pump(mut from: &TcpStream, mut to: &TcpStream, pass: impl Fn(&[u8]) -> Option<&[u8]>) {
    let mut buffer = [0; 4096];
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if pass(&buffer[..length]).is_none_or(|bytes| to.write_all(bytes).is_err()) {
            break;
        }
    }
    // Either may be closed already.
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
