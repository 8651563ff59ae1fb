//! The tool against a stand-in for a server whose module is of the first release.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;

use crate::run::tool_at;

const INFO: &str = "role:master\r\nmodule:name=cacheguard,ver=100\r\n\
                    cacheguard_flights:3\r\ncacheguard_null_markers:0\r\n\
                    cacheguard_policies_digest:0\r\ncacheguard_panics:0\r\n";

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

fn array(words: &str) -> String {
    let items: Vec<String> = words.split_whitespace().map(bulk).collect();
    format!("*{}\r\n{}", items.len(), items.concat())
}

fn reply(command: &[String]) -> String {
    match command[0].as_str() {
        "INFO" => bulk(INFO),
        "CG.POLICY" if command[1] == "GET" => array("stale 0 maxloads 8"),
        "CG.STATS" => array("hit 7 loads 3 waiters 0 level normal"),
        "CG.POLICY" | "CG.HOT" | "CG.SUSPECTS" | "CG.BANS" => array(""),
        name => format!("-ERR unknown command '{name}'\r\n"),
    }
}

fn serve(mut stream: &TcpStream) -> io::Result<()> {
    let mut lines = BufReader::new(stream).lines().map_while(Result::ok);
    while let Some(header) = lines.next() {
        let words: usize = header[1..].parse().unwrap();
        let command: Vec<String> = lines.by_ref().take(2 * words).skip(1).step_by(2).collect();
        stream.write_all(reply(&command).as_bytes())?;
    }
    Ok(())
}

/// Gives its address.
fn start() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            thread::spawn(move || serve(&stream));
        }
    });
    address
}

#[test]
fn a_command_that_needs_a_newer_module_names_the_node() {
    let address = start();
    for (line, feature) in [
        ("extend a: --ttl 1h", "CG.EXPIRE ... FRESH"),
        ("invalidate --tags -", "tags"),
    ] {
        let outcome = tool_at(&format!("redis://{address}"), line).input("t\n");
        outcome
            .exits(1)
            .says(&format!("on {address} is too old for {feature}"));
    }
}

#[test]
fn top_and_metrics_show_what_an_old_module_has() {
    let address = start();
    let run = |line: &str| tool_at(&format!("redis://{address}"), line).run().ok();
    let top = run("top --interval 1ms").says("3/8");
    top.never_says("Tracking")
        .never_says("tagged")
        .never_says("not shown");
    let labels = format!("{{node=\"{address}\",ceiling=\"*\"}}");
    run("metrics")
        .says(&format!("cacheguard_places{labels} 3\n"))
        .says(&format!("cacheguard_max_places{labels} 8\n"))
        .never_says("cacheguard_tracking_bytes{");
}
