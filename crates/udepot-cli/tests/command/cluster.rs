//! `cluster`, against a mock that speaks the frames of `docs/protocol.md`.

use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{self, Sender};
use std::thread;

use serde_json::json;

use super::Site;

fn number(number: u64) -> Vec<u8> {
    number.to_le_bytes().into()
}

fn present(value: u64) -> Vec<u8> {
    [vec![1], number(value)].concat()
}

/// Reports the kind and the fields of each call that changes the group.
fn serve(mut socket: TcpStream, changes: &Sender<(u8, Vec<u8>)>) -> io::Result<()> {
    loop {
        let mut header = [0; 16];
        socket.read_exact(&mut header)?;
        let mut body = vec![0; usize::from(header[4])];
        socket.read_exact(&mut body)?;
        let member = [number(2), b"\x03\0\0\0h:2\x02".into(), present(5), vec![0]].concat();
        let (kind, reply) = match header[2] {
            0x01 => (0x82, [vec![8, 0, 0, 0], number(1), vec![1, 0]].concat()),
            0x02 => (0x80, Vec::new()),
            0x60 => (
                0x8e,
                [number(1), present(1), number(7), number(90), vec![1, 0, 0, 0], member].concat(),
            ),
            kind => {
                changes.send((kind, body.split_off(1))).unwrap();
                (0x80, Vec::new())
            }
        };
        (header[2], header[4]) = (kind, reply.len() as u8);
        socket.write_all(&[&header[..], &reply].concat())?;
    }
}

#[test]
fn each_subcommand_makes_its_call_on_a_member_that_answers() {
    let (site, listener) = (Site::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let group = format!("127.0.0.1:1+{}", listener.local_addr().unwrap());
    let (report, changes) = mpsc::channel();
    thread::spawn(move || {
        listener.incoming().flatten().for_each(|socket| _ = serve(socket, &report))
    });
    let member =
        json!({ "node": 2, "address": "h:2", "role": "learner", "lag": 5, "silent_ms": null });
    assert_eq!(
        site.ok(&format!("cluster status {group} --json")).last(),
        json!({ "node": 1, "leader": 1, "term": 7, "applied": 90, "members": [member] })
    );
    let table = site.ok(&format!("cluster status {group}"));
    assert!(
        table
            .text()
            .lines()
            .last()
            .unwrap()
            .split_whitespace()
            .eq(["2", "learner", "5", "-", "h:2"])
    );
    for (command, kind, fields) in [
        (format!("add {group} 4 h:4"), 0x61, [number(4), b"\x03\0\0\0h:4".into()].concat()),
        (format!("remove {group} 4"), 0x62, number(4)),
        (format!("transfer-leader {group} 2"), 0x63, present(2)),
        (format!("transfer-leader {group}"), 0x63, vec![0]),
    ] {
        site.ok(&format!("cluster {command}"));
        assert_eq!(changes.try_recv().unwrap(), (kind, fields));
    }
}
