//! The native codec gives back what it was given, and refuses every frame that is cut short.

use std::time::{Duration, UNIX_EPOCH};

use bytes::{Bytes, BytesMut};
use udepot_proto::command::*;
use udepot_proto::native::*;
use udepot_proto::placement::{Phase, Placement, Shard};
use udepot_types::{
    Batch, Condition, Expiry, KeyRange, PluginInfo, PluginOptions, PoolInfo, PutOptions,
};

fn whole(mut output: BytesMut, tail: Option<&[u8]>) -> Frame {
    output.extend_from_slice(tail.unwrap_or_default());
    let bytes = Frame::measure(&output, MAX_BODY_BYTES).unwrap();
    assert_eq!(bytes, output.len());
    Frame::take(&mut output, bytes)
}

fn placement() -> Placement {
    let server = |name: &str| Shard { name: name.into(), weight: 2, address: "host:1".into() };
    Placement {
        id: 9,
        name: "a".into(),
        epoch: 2,
        phase: Phase::Moving,
        hash_tag: Some(*b"{}"),
        servers: vec![server("a"), server("b")],
        previous: vec![server("a")],
    }
}

#[test]
fn a_placement_comes_back_unless_it_contradicts_itself() {
    assert_eq!(decode_placement(encode_placement(&placement())), Ok(placement()));
    for wrong in [
        Placement { epoch: 1, ..placement() },
        Placement { phase: Phase::Settled, ..placement() },
        Placement { servers: Vec::new(), ..placement() },
        Placement { previous: [placement().previous, placement().servers].concat(), ..placement() },
    ] {
        assert_eq!(decode_placement(encode_placement(&wrong)).unwrap_err().code, Code::Malformed);
    }
}

#[test]
fn every_call_comes_back_and_no_part_of_one_does() {
    let (key, data, stream) = (|| Bytes::from("key"), || Bytes::from("data"), 5);
    let (condition, expiry) =
        (Condition::Version(7.into()), Expiry::At(UNIX_EPOCH + Duration::from_millis(9)));
    let options = PutOptions::new()
        .condition(Condition::Present)
        .expiry(Expiry::After(Duration::from_secs(1)));
    let options = options.flags(3).stale(true).claimed(true).version(4.into());
    let view = 6;
    let in_view = |command| Command::InView { view, command: Box::new(command) };
    let shard = |command| Command::Shard(Box::new(command));
    let step = |step| shard(ShardCommand::Move { epoch: 2, key: key(), step });
    let mut batch = Batch::new();
    batch.put_with("a", "b", options).delete_if("c", condition).require("d", Condition::Absent);
    for command in [
        Command::Hello { token: key() },
        Command::Ping,
        Command::Stats,
        Command::Flush,
        Command::Grow { capacity_bytes: 1 },
        Command::Get { key: key() },
        Command::Put { key: key(), options, value: data() },
        Command::Delete { key: key(), condition },
        Command::Touch { key: key(), expiry },
        Command::PutRange { key: key(), condition, offset: 2, data: data() },
        Command::Apply(batch),
        Command::ListPools,
        Command::PoolInfo,
        Command::CreatePool { quota_bytes: Some(0), is_ordered: false },
        Command::CreatePool { quota_bytes: None, is_ordered: true },
        Command::SetOrdered(true),
        Command::Increment { key: key(), amount: -3 },
        Command::Range { range: Box::new(KeyRange::all()), has_values: false },
        Command::Range {
            range: Box::new(KeyRange::prefix("a").reverse().limit(0)),
            has_values: true,
        },
        Command::OpenSnapshot { view },
        Command::Begin { view },
        Command::Commit { view },
        Command::Rollback { view },
        Command::Restart { view },
        in_view(Command::Put { key: key(), options, value: data() }),
        in_view(Command::OpenStoreScan { stream, prefix: key() }),
        Command::DropPool,
        Command::Clear,
        Command::ClearAt(expiry),
        Command::SetQuota { quota_bytes: None },
        Command::OpenReader { stream, key: key() },
        Command::Read { stream, offset: 1, bytes: 2 },
        Command::OpenWriter { stream, key: key(), options },
        Command::Append { stream, offset: 1, data: data() },
        Command::Finish { stream, bytes: 1 },
        Command::OpenScan { stream, has_values: true, prefix: key() },
        Command::OpenBackup { stream },
        Command::Next { stream },
        Command::Close { stream },
        Command::Invoke { key: key(), value: None, request: data() },
        Command::Invoke { key: key(), value: Some(data()), request: data() },
        Command::Attach {
            name: "n".into(),
            options: PluginOptions::new().ordered_index(true),
            module: data(),
        },
        Command::Detach { name: "n".into() },
        Command::ListPlugins,
        Command::LocalReads(true),
        shard(ShardCommand::Placement),
        shard(ShardCommand::Place { expected: Some(1.into()), placement: placement() }),
        shard(ShardCommand::Forget),
        shard(ShardCommand::Module { name: "n".into() }),
        shard(ShardCommand::OpenKeys { stream }),
        step(MoveStep::Peek),
        step(MoveStep::OpenPeek { stream }),
        step(MoveStep::Adopt(None)),
        step(MoveStep::Adopt(Some((options, data())))),
        step(MoveStep::OpenAdoption { stream, options }),
        step(MoveStep::FinishAdoption { stream, bytes: 1 }),
        step(MoveStep::Discard),
        Command::Cluster(ClusterCommand::Status),
        Command::Cluster(ClusterCommand::Add { node: 4, address: "host:1".into() }),
        Command::Cluster(ClusterCommand::Remove { node: 4 }),
        Command::Cluster(ClusterCommand::TransferLeader { node: None }),
        Command::Cluster(ClusterCommand::TransferLeader { node: Some(0) }),
    ] {
        let (request, mut output) = (Request { pool: "pool".into(), command }, BytesMut::new());
        let tail = encode_request(1, &request, &mut output).map(|tail| &tail[..]);
        let frame = whole(output, tail);
        for bytes in 0..frame.body.len() - tail.map_or(0, <[u8]>::len) {
            let part = Frame { body: frame.body.slice(..bytes), ..frame };
            assert_eq!(decode_request(part).unwrap_err().code, Code::Malformed);
        }
        assert_eq!(decode_request(frame).as_ref(), Ok(&request));
        check_forwarded(request);
    }
}

/// Returns the frame that the request is forwarded in.
fn check_forwarded(request: Request) -> Frame {
    let limits = ClientLimits { reply_bytes: 7, stores_large_values: true };
    let mut output = BytesMut::new();
    let tail = encode_forwarded(1, &request, limits, &mut output).map(|tail| &tail[..]);
    let frame = whole(output, tail);
    let part = |bytes| Frame { body: frame.body.slice(..bytes), ..frame };
    for bytes in 0..frame.body.len() - tail.map_or(0, <[u8]>::len) {
        assert_eq!(decode_forwarded(part(bytes)).unwrap_err().code, Code::Malformed);
    }
    assert_eq!(decode_forwarded(part(frame.body.len())), Ok((request, limits)));
    frame
}

#[test]
fn fetches_and_edits_pass_between_peers_and_no_client_can_send_them() {
    let (key, data) = (|| Bytes::from("key"), || Bytes::from("data"));
    let time = UNIX_EPOCH + Duration::from_millis(9);
    let (soon, late) = (Expiry::After(Duration::from_secs(1)), Expiry::At(time));
    let full = Fetch {
        touch: Some(soon),
        vivify: Some(late),
        claims: true,
        recache: Some((time, true)),
        version: Some(3.into()),
    };
    let edits = [
        Action::Extend { more: data(), is_in_front: true, initial: Some((1, soon)), max_bytes: 2 },
        Action::Extend { more: data(), is_in_front: false, initial: None, max_bytes: usize::MAX },
        Action::Count(Count {
            delta: 1,
            is_down: true,
            touch: Some(soon),
            initial: Some((2, late)),
        }),
        Action::Invalidate { is_stale: true, empties: false, expiry: Some(Expiry::Never) },
        Action::PutLate { value: data(), flags: 1, expiry: late },
    ]
    .map(|action| Box::new(Edit { action, expected: Some(0.into()), version: None }))
    .map(|edit| Command::Edit { key: key(), edit });
    let fetches = [Fetch::default(), full].map(|fetch| Command::Fetch { key: key(), fetch });
    for command in edits.into_iter().chain(fetches) {
        let frame = check_forwarded(Request { pool: "pool".into(), command });
        let without_limits = Frame { body: frame.body.slice(5..), ..frame };
        assert_eq!(decode_request(without_limits).unwrap_err().code, Code::Unsupported);
    }
    for is_new in [false, true] {
        let head = Head { bytes: 4, flags: 1, ..Head::default() };
        let answer = Ok(Reply::Edited(Edited { head, value: data(), is_new, has_won: !is_new }));
        let mut output = BytesMut::new();
        let tail = encode_forwarded_answer(1, answer.clone(), &mut output);
        assert_eq!(decode_answer(whole(output, tail.as_deref())), Ok(answer));
    }
}

#[test]
fn a_welcome_without_its_last_field_is_not_a_followers() {
    let body = Bytes::from_static(&[1, 0, 0, 0, 2, 0, 0, 0, 0, 0, 0, 0, 1]);
    let welcome = Welcome { window: 1, run: 2, is_sync: true, is_follower: false };
    assert_eq!(decode_answer(Frame { id: 1, kind: 0x82, body }), Ok(Ok(Reply::Welcome(welcome))));
}

#[test]
fn every_answer_comes_back() {
    let (data, time) = (|| Bytes::from("data"), Some(UNIX_EPOCH + Duration::from_millis(9)));
    let head = Head {
        bytes: 4,
        version: 2.into(),
        expiry: time,
        flags: 3,
        is_stale: true,
        is_claimed: false,
    };
    let fault = |code| Fault { current: Some(1.into()), position: 2, ..Fault::new(code, "why") };
    let mut pool = PoolInfo::default();
    (pool.name, pool.keys, pool.bytes, pool.quota_bytes, pool.clear_at) =
        ("p".into(), 1, 2, Some(3), time);
    pool.is_ordered = true;
    let entry = |value| Ok(Entry { pool: "p".into(), key: "k".into(), value_bytes: 4, value });
    let replies = [
        Reply::Done,
        Reply::Absent,
        Reply::Plugins(vec![PluginInfo::default()]),
        Reply::Welcome(Welcome { window: 1, run: 2, is_sync: true, is_follower: true }),
        Reply::Placed(Box::new(Placed { is_cache: true, ..Placed::default() })),
        Reply::Placed(Box::new(Placed {
            record: Some((1.into(), placement())),
            is_cache: false,
            is_empty: true,
        })),
        Reply::Cluster(Box::default()),
        Reply::Cluster(Box::new(ClusterStatus {
            node: 1,
            leader: Some(2),
            term: 3,
            applied: 4,
            members: [MemberRole::Leader, MemberRole::Follower, MemberRole::Learner]
                .map(|role| MemberStatus {
                    node: 5,
                    address: "host:1".into(),
                    role,
                    lag: Some(6),
                    silent_ms: None,
                })
                .into(),
        })),
        Reply::Value(head, data()),
        Reply::Stored(1.into()),
        Reply::Applied(vec![None, Some(1.into())]),
        Reply::Stats(Stats {
            numbers: vec![("a".into(), 1)],
            texts: vec![("b".into(), "c".into())],
        }),
        Reply::Pools(vec![pool], true),
        Reply::Opened(head),
        Reply::Number(-1),
        Reply::Page(vec![entry(None)], Some(data())),
        Reply::Page(Vec::new(), None),
        Reply::Data(data()),
        Reply::Entries(vec![entry(None), Err(fault(Code::Damaged)), entry(Some((head, data())))]),
    ];
    for answer in replies.into_iter().map(Ok).chain(Code::ALL.iter().map(|&code| Err(fault(code))))
    {
        let mut output = BytesMut::new();
        let tail = encode_answer(1, answer.clone(), &mut output);
        assert_eq!(decode_answer(whole(output, tail.as_deref())), Ok(answer));
    }
}
