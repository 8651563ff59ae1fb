//! One blocking connection. Sending and reading are separate, so one thread can park many readers.

use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddrV4, TcpStream};

use crate::{PATIENCE, Reply};

pub struct Client {
    stream: BufReader<TcpStream>,
}

impl Client {
    pub fn connect(port: u16) -> io::Result<Self> {
        Self::connect_to(SocketAddrV4::new(Ipv4Addr::LOCALHOST, port))
    }

    pub fn connect_to(address: SocketAddrV4) -> io::Result<Self> {
        let stream = TcpStream::connect(address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Self {
            stream: BufReader::new(stream),
        })
    }

    /// Runs a command whose arguments are separated by spaces.
    #[track_caller]
    pub fn call(&mut self, line: impl AsRef<str>) -> Reply {
        self.send(line);
        self.read()
    }

    /// Runs a command whose arguments may hold any bytes.
    #[track_caller]
    pub fn call_args(&mut self, args: &[impl AsRef<[u8]>]) -> Reply {
        self.send_args(args);
        self.read()
    }

    /// Runs a command as it would be typed into redis-cli: the server reads the quotes and escapes.
    #[track_caller]
    pub fn call_inline(&mut self, line: &str) -> Reply {
        let bytes = [line, "\r\n"].concat().into_bytes();
        self.stream
            .get_mut()
            .write_all(&bytes)
            .expect("sending a command");
        self.read()
    }

    /// Like [`Self::call`], for a server that may go away.
    pub fn try_call(&mut self, line: impl AsRef<str>) -> io::Result<Reply> {
        self.stream
            .get_mut()
            .write_all(&encode(&words(line.as_ref())))?;
        self.try_read()
    }

    /// Runs a command that must answer `OK`.
    #[track_caller]
    pub fn ok(&mut self, line: impl AsRef<str>) {
        assert_eq!(self.call(&line), "OK", "{}", line.as_ref());
    }

    /// Runs many commands in pipelined batches.
    #[track_caller]
    pub fn pipeline(&mut self, lines: impl IntoIterator<Item = String>) -> Vec<Reply> {
        let lines: Vec<String> = lines.into_iter().collect();
        let mut replies = Vec::with_capacity(lines.len());
        for batch in lines.chunks(1000) {
            let commands: Vec<Vec<&str>> = batch.iter().map(|line| words(line)).collect();
            replies.extend(self.pipeline_args(&commands));
        }
        replies
    }

    /// Runs commands whose arguments may hold any bytes, all sent in one write.
    #[track_caller]
    pub fn pipeline_args(&mut self, commands: &[Vec<impl AsRef<[u8]>>]) -> Vec<Reply> {
        let encoded: Vec<Vec<u8>> = commands.iter().map(|args| encode(args)).collect();
        self.stream
            .get_mut()
            .write_all(&encoded.concat())
            .expect("sending a pipeline");
        commands.iter().map(|_| self.read()).collect()
    }

    #[track_caller]
    pub fn send(&mut self, line: impl AsRef<str>) {
        self.send_args(&words(line.as_ref()));
    }

    #[track_caller]
    pub fn send_args(&mut self, args: &[impl AsRef<[u8]>]) {
        self.stream
            .get_mut()
            .write_all(&encode(args))
            .expect("sending a command");
    }

    #[track_caller]
    pub fn read(&mut self) -> Reply {
        self.try_read().expect("reading a reply")
    }

    pub fn try_read(&mut self) -> io::Result<Reply> {
        Reply::read(&mut self.stream)
    }

    /// One field of `INFO everything`.
    #[track_caller]
    pub fn info(&mut self, field: &str) -> Option<String> {
        let info = self.call("INFO everything").text();
        info.lines()
            .find_map(|line| Some(line.strip_prefix(field)?.strip_prefix(':')?.to_owned()))
    }

    #[track_caller]
    pub fn info_int(&mut self, field: &str) -> i64 {
        match self.info(field).map(|value| value.parse()) {
            Some(Ok(number)) => number,
            other => panic!("INFO has no integer {field}: {other:?}"),
        }
    }
}

fn words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

fn encode(args: &[impl AsRef<[u8]>]) -> Vec<u8> {
    let mut bytes = format!("*{}\r\n", args.len()).into_bytes();
    for arg in args {
        bytes.extend(format!("${}\r\n", arg.as_ref().len()).bytes());
        bytes.extend(arg.as_ref());
        bytes.extend(b"\r\n");
    }
    bytes
}
