//! Input beside what it decodes to, and replies beside their bytes.

use bytes::BytesMut;
use udepot_proto::memcached::{Decoder, MAX_KEY_BYTES, MAX_LINE_BYTES, Reply, Request};

const MAX_VALUE_BYTES: usize = 16;
const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format";

fn encoded(reply: Reply) -> String {
    let mut output = BytesMut::new();
    reply.encode(&mut output);
    String::from_utf8(output.to_vec()).unwrap()
}

fn describe(request: Request) -> String {
    let quiet = |noreply| if noreply { " noreply" } else { "" };
    match request {
        Request::Get { keys, with_cas, .. } => {
            let keys: Vec<_> = keys.map(|key| key.escape_ascii().to_string()).collect();
            format!("{} {}", if with_cas { "Gets" } else { "Get" }, keys.join(","))
        }
        Request::Store(item) => {
            let (key, value) = (item.key.escape_ascii(), item.value.escape_ascii());
            let (mode, flags, exptime) = (item.mode, item.flags, item.exptime);
            format!("{mode:?} {key}={value} {flags} {exptime:?}{}", quiet(item.noreply))
        }
        Request::Delete { key, noreply, .. } => {
            format!("Delete {}{}", key.escape_ascii(), quiet(noreply))
        }
        Request::Binary(packet) => format!("{:?}", packet.operation),
        other => format!("{other:?}"),
    }
}

#[track_caller]
fn check(input: impl AsRef<[u8]>, expected: &[&str]) {
    let mut decoder = Decoder::new(MAX_VALUE_BYTES);
    let mut input = BytesMut::from(input.as_ref());
    let mut seen = Vec::new();
    while let Some(decoded) = decoder.decode(&mut input) {
        seen.push(match decoded.map_err(|refusal| refusal.reply()) {
            Ok(request) => describe(request),
            Err(Some(reply)) => encoded(reply).trim_end().to_owned(),
            Err(None) => "(silence)".to_owned(),
        });
    }
    seen.extend(decoder.is_finished().then(|| "(close)".to_owned()));
    assert_eq!(seen, expected);
}

#[test]
fn retrieval() {
    check("get a\r\ngets a b a\r\n", &["Get a", "Gets a,b,a"]);
    check("  get   a  b \n", &["Get a,b"]);
    check(b"get \x01\t\xff\r\r\n", &[r"Get \x01\t\xff\r"]);
    check("get noreply HTTP/1.1\r\n", &["Get noreply,HTTP/1.1"]);
    check("get\r\nget  \r\n", &["ERROR", "ERROR"]);
}

#[test]
fn storage() {
    check("set a 4294967295 0 2\r\nxy\r\n", &["Set a=xy 4294967295 Never"]);
    check("add a 0 0 0 noreply \r\n\r\n", &["Add a= 0 Never noreply"]);
    check("replace a +1 +0 +4\n\r\n\r\n\r\n", &[r"Replace a=\r\n\r\n 1 Never"]);
    check("cas a 0 0 1 77 noreply\r\nx\r\n", &["Cas(77) a=x 0 Never noreply"]);
    check("set a 0 0 1 noreplY\r\nx\r\n", &["Set a=x 0 Never"]);
}

#[test]
fn exptime() {
    check("set a 0 1 0\r\n\r\n", &["Set a= 0 After(1)"]);
    check("set a 0 2592000 0\r\n\r\n", &["Set a= 0 After(2592000)"]);
    check("set a 0 2592001 0\r\n\r\n", &["Set a= 0 At(2592001)"]);
    check("set a 0 4294967296 0\r\n\r\n", &["Set a= 0 At(4294967296)"]);
    check("set a 0 -1 0\r\n\r\n", &["Set a= 0 At(0)"]);
}

#[test]
fn delete() {
    let usage = "CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]";
    check("delete a\r\ndelete a 0\r\n", &["Delete a", "Delete a"]);
    check("delete a noreply\r\ndelete a 0 noreply\r\n", &["Delete a noreply"; 2]);
    check("delete noreply\r\n", &["Delete noreply"]);
    check("delete a 1\r\ndelete a 0 0\r\n", &[usage, usage]);
    check("delete a 1 noreply\r\n", &["(silence)"]);
    check("delete\r\ndelete a 0 0 0\r\n", &["ERROR", "ERROR"]);
}

#[test]
fn other_commands() {
    check("version\r\nversion 2\r\n", &["Version", "Version"]);
    check(
        "stats\r\nstats \r\nstats nonsense\r\n",
        &["Stats(General)", "Stats(General)", "Stats(Unknown)"],
    );
    check("quit\r\nversion\r\n", &["Quit", "(close)"]);
    check("\r\n\nGET a\r\nbogus\r\nversion\r\n", &["ERROR", "ERROR", "ERROR", "ERROR", "Version"]);
}

#[test]
fn noreply_silences_commands_that_are_not_served_or_are_malformed() {
    for line in
        ["cache_memlimit 64", "slabs automove 1", "delete a b c", "incr a b 1", "touch a b 1"]
    {
        check(format!("{line} noreply\r\nversion\r\n"), &["(silence)", "Version"]);
    }
    check("cache_memlimit 64\r\n", &["ERROR"]);
}

#[test]
fn key_limit() {
    let key = "k".repeat(MAX_KEY_BYTES);
    check(format!("get {key}\r\n"), &[&format!("Get {key}")]);
    check(format!("set {key} 0 0 0\r\n\r\n"), &[&format!("Set {key}= 0 Never")]);
    check(format!("delete {key}\r\n"), &[&format!("Delete {key}")]);
    check(
        format!("get a {key}k\r\nset {key}k 0 0 0\r\n\r\ndelete {key}k\r\n"),
        &[BAD_FORMAT, BAD_FORMAT, BAD_FORMAT],
    );
}

#[test]
fn line_limit() {
    let line = |bytes: usize| format!("get a{}\r\nversion\r\n", " ".repeat(bytes - 7));
    check(line(MAX_LINE_BYTES), &["Get a", "Version"]);
    check(line(MAX_LINE_BYTES + 1), &["CLIENT_ERROR line too long", "(close)"]);
}

#[test]
fn value_limit() {
    let value = "v".repeat(MAX_VALUE_BYTES);
    check(format!("set a 0 0 16\r\n{value}\r\n"), &[&format!("Set a={value} 0 Never")]);
    check(
        format!("set a 0 0 17\r\n{value}v\r\nset a 0 0 17 noreply\r\n{value}v\r\nversion\r\n"),
        &["SERVER_ERROR object too large for cache", "(silence)", "Version"],
    );
    check("set a 0 0 2147483646\r\nversion\r\n", &[BAD_FORMAT, "(close)"]);
}

#[test]
fn a_skipped_value_is_not_buffered() {
    let mut decoder = Decoder::new(MAX_VALUE_BYTES);
    let mut input = BytesMut::from("set a 0 0 2147483645\r\n");
    assert!(decoder.decode(&mut input).unwrap().is_err());
    input.extend_from_slice(&[b'\n'; 4096]);
    assert_eq!(decoder.decode(&mut input), None);
    assert_eq!((input.len(), decoder.awaited_bytes()), (0, 0));
}

#[test]
fn the_data_of_a_bad_line_is_not_run() {
    for (line, reply) in [
        ("set a x 0 10", BAD_FORMAT),
        ("set a -1 0 10", BAD_FORMAT),
        ("set a 4294967296 0 10", BAD_FORMAT),
        ("set a 0 soon 10 noreply", "(silence)"),
        ("set two words 0 0 10", BAD_FORMAT),
        ("cas key of words 0 0 10 5 noreply", "(silence)"),
        ("set a 0 0 10 extra words", "ERROR"),
        ("set  0 0 10", "ERROR"),
        ("set  0 0 10 noreply", "(silence)"),
        ("cas  0 0 10 5 noreply", "(silence)"),
        ("cas a 0 0 10", "ERROR"),
        ("cas a 0 0 10 x", BAD_FORMAT),
        ("append a x 0 10", BAD_FORMAT),
        ("ms a 10 Y", "CLIENT_ERROR invalid flag"),
        ("ms ! 10 b", "CLIENT_ERROR error decoding key"),
    ] {
        check(format!("{line}\r\n\ndelete b\n\r\nversion\r\n"), &[reply, "Version"]);
    }
}

#[test]
fn a_line_with_no_length_has_no_data() {
    check("set a 0 0 -1\r\nversion\r\n", &[BAD_FORMAT, "Version"]);
    check("set a 0 0\r\nset\r\nversion\r\n", &["ERROR", "ERROR", "Version"]);
}

#[test]
fn data_of_the_wrong_length() {
    let bad_chunk = "CLIENT_ERROR bad data chunk";
    check("set a 0 0 1\r\nxyz\r\nversion\r\n", &[bad_chunk, "ERROR", "Version"]);
    check("set a 0 0 1 noreply\r\nxyz\r\n", &["(silence)", "ERROR"]);
}

#[test]
fn other_protocols_end_the_conversation() {
    check("POST / HTTP/1.1\r\n\r\ndelete a\r\n", &["(silence)", "(close)"]);
    let noop = [&[0x80, 0x0a][..], &[0; 22]].concat();
    check(
        [&noop[..], b"delete a\r\ndelete a\r\ndelete a\r\n"].concat(),
        &["Noop", "(silence)", "(close)"],
    );
}

#[test]
fn a_packet_that_is_refused_is_skipped_or_ends_the_conversation() {
    let packet = |opcode: u8, extras: u8, key: u8, body: u8| {
        let header = [0x80, opcode, 0, key, extras, 0, 0, 0, 0, 0, 0, body];
        [&header[..], &[0; 12], &vec![0x80; body.into()], &[0x80, 0x0a], &[0; 22]].concat()
    };
    check(packet(0x01, 8, 1, 26), &["Refused(TooLarge)", "Noop"]);
    check(packet(0x55, 1, 1, 40), &["Refused(UnknownCommand)", "Noop"]);
    check(packet(0x01, 0, 1, 2), &["Refused(Invalid)", "(close)"]);
    check(packet(0x00, 0, 251, 251), &["Refused(Invalid)", "(close)"]);
    check(packet(0x00, 0, 3, 1), &["Refused(UnknownCommand)", "(close)"]);
    check(packet(0x17, 0, 0, 0), &["Quit", "(close)"]);
}

#[test]
fn replies() {
    let value = |cas| Reply::Value { key: b"k", flags: 7, bytes: 3, cas };
    for (reply, line) in [
        (value(None), "VALUE k 7 3"),
        (value(Some(u64::MAX)), "VALUE k 7 3 18446744073709551615"),
        (Reply::End, "END"),
        (Reply::NotStored, "NOT_STORED"),
        (Reply::Exists, "EXISTS"),
        (Reply::NotFound, "NOT_FOUND"),
        (Reply::Deleted, "DELETED"),
        (Reply::Version("1.6.18"), "VERSION 1.6.18"),
        (Reply::Stat("pid", "1"), "STAT pid 1"),
        (Reply::ServerError("one\r\nSTORED"), "SERVER_ERROR one  STORED"),
    ] {
        assert_eq!(encoded(reply), format!("{line}\r\n"));
    }
}
