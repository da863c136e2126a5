//! What the client does when a server is silent, goes away or comes back.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use anyhow::Result;
use bytes::BytesMut;
use udepot_client::{Client, PutOptions};
use udepot_proto::command::{Command, Reply, Welcome};
use udepot_proto::native::{Frame, MAX_BODY_BYTES, decode_request, encode_answer};

use crate::fixture::{Fixture, MIB, fails, native, same_address};

/// A server's end of one connection, which does as it is told.
struct Mock(TcpStream);

impl Mock {
    fn accept(listener: &TcpListener) -> Self {
        let mut mock = Self(listener.accept().unwrap().0);
        mock.answer(Reply::Welcome(Welcome {
            window: 8,
            run: 1,
            is_sync: true,
            is_follower: false,
        }));
        mock
    }

    fn take(&mut self) -> (u64, Command) {
        let mut input = BytesMut::zeroed(16);
        self.0.read_exact(&mut input).unwrap();
        let bytes = Frame::measure(&input, MAX_BODY_BYTES).unwrap();
        input.resize(bytes, 0);
        self.0.read_exact(&mut input[16..]).unwrap();
        let frame = Frame::take(&mut input, bytes);
        (frame.id, decode_request(frame).unwrap().command)
    }

    fn answer(&mut self, reply: Reply) -> Command {
        let ((id, command), mut output) = (self.take(), BytesMut::new());
        assert!(encode_answer(id, Ok(reply), &mut output).is_none());
        self.0.write_all(&output).unwrap();
        command
    }
}

#[tokio::test]
async fn a_read_is_sent_again_and_a_write_never_is() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?.to_string();
    let server = thread::spawn(move || {
        let mut first = Mock::accept(&listener);
        first.answer(Reply::Done);
        assert!(matches!(
            [first.take().1, first.take().1],
            [Command::Put { .. }, Command::Get { .. }]
        ));
        drop(first);
        let mut second = Mock::accept(&listener);
        [second.answer(Reply::Absent), second.answer(Reply::Done)]
    });
    let client = Client::connect(address).await?;
    let (put, get) = tokio::join!(biased; client.put("k", "v"), client.get("k"));
    fails!(put, Uncertain { .. });
    assert!(get?.is_none() && client.delete("k").await?);
    assert!(matches!(server.join().unwrap(), [Command::Get { .. }, Command::Delete { .. }]));
    Ok(())
}

#[tokio::test]
async fn a_time_out_says_whether_a_write_was_sent() -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let builder =
        Client::builder(listener.local_addr()?.to_string()).timeout(Duration::from_secs(2));
    let server = thread::spawn(move || {
        let mut mock = Mock::accept(&listener);
        mock.answer(Reply::Done);
        mock
    });
    let client = builder.connect().await?;
    let puts = futures_util::future::join_all((0..9).map(|_| client.put("k", "v")));
    let (get, mut puts) = tokio::join!(biased; client.get("k"), puts);
    fails!(get, TimedOut { .. });
    // The window took the get and seven puts.
    for put in puts.drain(..7) {
        fails!(put, Uncertain { .. });
    }
    for put in puts {
        fails!(put, TimedOut { .. } | udepot_client::Error::Unreachable { .. });
    }
    drop(server);
    Ok(())
}

#[test]
fn a_client_outlasts_a_restart_and_says_what_that_may_have_cost() -> Result<()> {
    let fixture = Fixture::new()?;
    let server = fixture.serve(&["--durability", "write"])?;
    let (builder, (flag, address)) = (native(&server), same_address(&server));
    let (client, hasty) = (
        builder.clone().connect_blocking()?,
        builder.clone().wait_for_server(false).connect_blocking()?,
    );
    client.put("k", "v")?;
    let (reader, mut writer) =
        (client.reader("k")?.unwrap(), client.writer("k", PutOptions::new())?);
    writer.append(vec![0; 2 * MIB])?;
    server.kill()?;
    fails!(hasty.get("k"), Unreachable { .. });
    fails!(builder.connect_blocking(), Unreachable { .. });

    let waiting = thread::spawn({
        let client = client.clone();
        move || client.get("k")
    });
    let _server = fixture.serve(&[flag, &address])?;
    assert_eq!(*waiting.join().unwrap()?.unwrap(), *b"v");
    fails!(reader.read_range(..), Interrupted { .. });
    fails!(writer.finish(), Interrupted { .. });
    fails!(client.flush(), Restarted { .. });
    client.flush()?;
    assert_eq!(*client.get("k")?.unwrap(), *b"v");
    Ok(())
}
