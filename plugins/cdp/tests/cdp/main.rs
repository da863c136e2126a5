//! The index and its client against a naive model, with servers that are killed.

mod model;
mod rig;

use std::time::Duration;

use udepot_cdp::{Error, Extent, MAX_UPDATES_PER_CALL, Settings, Status, Update, Volume, query};
use udepot_client::Client;

use model::Model;
use rig::{Node, eventually};

/// Requests that the client makes only as steps of longer calls.
const DELETE: u64 = 8;
const SEED: u64 = 9;

fn settings(quantum_updates: u64, keep_quanta: u64) -> Settings {
    let mut settings = Settings::default();
    (settings.quantum_updates, settings.keep_quanta) = (quantum_updates, keep_quanta);
    settings
}

async fn append(volume: &mut Volume, model: &mut Model, count: usize) {
    for updates in model.extend(count).chunks(MAX_UPDATES_PER_CALL) {
        volume.append(updates).await.unwrap();
    }
}

async fn keys(server: &Client) -> Vec<Vec<u8>> {
    futures_util::TryStreamExt::try_collect(server.keys("")).await.unwrap()
}

/// Waits until the background work has caught up.
async fn settled(
    volume: &Volume,
    Settings { quantum_updates, keep_quanta, .. }: Settings,
) -> Status {
    let full = volume.updates() / quantum_updates;
    let is_done = |status: &Status| {
        (status.summarised_quanta, status.dropped_quanta)
            == (full, full.saturating_sub(keep_quanta))
    };
    eventually(async || Some(volume.status().await.unwrap()).filter(|all| all.iter().all(is_done)))
        .await[0]
}

/// Asks about times that will not age out meanwhile.
async fn interrogate(server: &Client, model: &mut Model, settings: Settings, questions: usize) {
    let dropped = (model.updates.len() as u64 / settings.quantum_updates)
        .saturating_sub(settings.keep_quanta);
    let last = (dropped * settings.quantum_updates).checked_sub(1);
    let horizon = last.map_or(0, |last| model.updates[last as usize].time_ns);
    for question in 0..questions {
        let (time, range) = match question {
            0 => (u64::MAX, 0..u64::MAX),
            1 => (horizon, 0..u64::MAX),
            _ => model.question(horizon),
        };
        let map = query(std::slice::from_ref(server), "v", time, range.clone()).await.unwrap();
        assert!(map == model.map(time, range.clone()), "at {time}, of {range:?}");
    }
}

/// Kills the server while it appends, summarises or ages out.
async fn survive_kills(
    mut model: Model,
    settings: Settings,
    kills: usize,
    updates_per_life: usize,
) {
    let mut node = Node::new().await;
    let mut client = node.client().await;
    let mut volume = Volume::open(vec![client.clone()], "v", settings).await.unwrap();
    for _ in 0..kills {
        let count = model.rng.usize(updates_per_life / 2..=updates_per_life);
        append(&mut volume, &mut model, count).await;
        interrogate(&client, &mut model, settings, 3).await;

        let (delay, most) = (
            model.rng.u64(..settings.quantum_updates.max(3000)),
            settings.quantum_updates as usize,
        );
        let load = async {
            loop {
                let count = model.rng.usize(1..=most.min(MAX_UPDATES_PER_CALL));
                volume.append(&model.extend(count)).await.unwrap();
            }
        };
        tokio::select! { () = load => {}, () = tokio::time::sleep(Duration::from_micros(delay)) => node.kill() }

        // The append that was cut off is there whole, or not at all.
        let acknowledged = volume.updates();
        drop((volume, client));
        client = node.start().await;
        volume = Volume::open(vec![client.clone()], "v", settings).await.unwrap();
        assert!([acknowledged, model.updates.len() as u64].contains(&volume.updates()));
        model.updates.truncate(volume.updates() as usize);
        interrogate(&client, &mut model, settings, 3).await;
    }
    let status = settled(&volume, settings).await;
    assert!(status.dropped_quanta >= 2);
    interrogate(&client, &mut model, settings, 6).await;
    let refusal = volume.query(status.horizon_ns - 1, 0..1).await.unwrap_err();
    assert!(refusal.to_string().contains("has aged out"), "{refusal}");

    // Nothing of a quantum that aged out is left, but for the last one's summary.
    let is_outdated = |key: &Vec<u8>| {
        let quantum = || u64::from_be_bytes(key[2..10].try_into().unwrap());
        match key[..] {
            [0, b'p', ..] => quantum() < status.dropped_quanta,
            [0, b's' | b'e', ..] => quantum() + 1 < status.dropped_quanta,
            _ => false,
        }
    };
    eventually(async || (!keys(&client).await.iter().any(is_outdated)).then_some(())).await;
}

#[tokio::test]
async fn small_quanta_agree_with_the_model_across_kills() {
    for (seed, quantum_updates, keep_quanta) in [(1, 1, 30), (2, 50, 0), (3, 64, 4), (4, 333, 2)] {
        let settings = settings(quantum_updates, keep_quanta);
        survive_kills(Model::new(seed, 2000, 40), settings, 5, 3 * quantum_updates as usize + 20)
            .await;
    }
}

#[tokio::test]
async fn the_papers_scale_agrees_with_the_model_across_kills() {
    survive_kills(Model::new(5, 1 << 20, 100), Settings::default(), 4, 6 << 16).await;
}

/// Writes of single blocks leave hundreds of thousands of extents, at 24 bytes each.
#[tokio::test]
async fn a_summary_of_many_batches_agrees_with_the_model_across_kills() {
    let model = Model::new(6, 1 << 20, 1);
    survive_kills(model, settings(1 << 16, 1), 5, 2 << 16).await;
}

#[tokio::test]
async fn an_update_writes_no_more_in_a_large_volume_than_in_an_empty_one() {
    let (node, mut model, settings) =
        (Node::new().await, Model::new(7, 1 << 20, 100), Settings::default());
    let client = node.client().await;
    let mut volume = Volume::open(vec![client.clone()], "v", settings).await.unwrap();
    let written = async || client.stats().await.unwrap().number("put_bytes").unwrap();
    let mut costs = Vec::new();
    for updates in [0, 100_000 - 32] {
        append(&mut volume, &mut model, updates).await;
        settled(&volume, settings).await;
        for _ in 0..32 {
            let before = written().await;
            append(&mut volume, &mut model, 1).await;
            costs.push(written().await - before);
        }
    }
    assert_eq!(costs[..32], costs[32..]);
    assert!(costs.iter().all(|bytes| (28..1000).contains(bytes)), "{costs:?}");
}

#[tokio::test]
async fn after_one_of_three_is_killed_the_others_answer_and_it_catches_up() {
    let mut nodes = [Node::new().await, Node::new().await, Node::new().await];
    let (mut model, settings) = (Model::new(8, 5000, 60), settings(100, 1000));
    for victim in [0, 2, 1] {
        let mut clients = Vec::new();
        for node in &nodes {
            clients.push(node.client().await);
        }
        clients[victim] = nodes[victim].impatient_client().await;
        let mut volume = Volume::open(clients.clone(), "v", settings).await.unwrap();
        assert_eq!(volume.updates(), model.updates.len() as u64);
        append(&mut volume, &mut model, 250).await;
        let load = async {
            loop {
                if let Err(error) = volume.append(&model.extend(1)).await {
                    break error;
                }
            }
        };
        let kill = async {
            tokio::time::sleep(Duration::from_millis(20)).await;
            nodes[victim].kill();
        };
        let (error, ()) = tokio::join!(load, kill);
        assert!(matches!(error, Error::Server { server, .. } if server == victim), "{error}");
        assert_eq!(volume.updates() + 1, model.updates.len() as u64);

        // The survivors had answered too, and a query passes over the dead.
        assert_eq!(volume.query(u64::MAX, 0..5000).await.unwrap(), model.map(u64::MAX, 0..5000));
        clients.remove(victim);
        for survivor in &clients {
            interrogate(survivor, &mut model, settings, 10).await;
        }
        volume.leave_out(victim).unwrap();
        append(&mut volume, &mut model, 5000).await;

        clients.push(nodes[victim].start().await);
        Volume::open(clients.clone(), "v", settings).await.unwrap();
        interrogate(&clients[2], &mut model, settings, 10).await;
    }
}

#[tokio::test]
async fn a_second_writer_another_history_and_bad_requests_are_refused() {
    let nodes = [Node::new().await, Node::new().await];
    let clients = vec![nodes[0].client().await, nodes[1].client().await];
    let open = async |clients: &[Client], name: &str| {
        Volume::open(clients.to_vec(), name, settings(8, 1)).await
    };
    let extent = |start, blocks| Extent { start, blocks, managed: 7 };
    let cause = |error: Error| error.to_string();

    let (mut first, mut second) =
        (open(&clients, "v").await.unwrap(), open(&clients, "v").await.unwrap());
    let time_ns = first.update(extent(1, 1)).await.unwrap();
    assert!(cause(second.update(extent(2, 1)).await.unwrap_err()).contains("another writer"));
    for bad in [extent(0, 0), extent(0, 1 << 32), extent(u64::MAX, 1)] {
        assert!(cause(first.update(bad).await.unwrap_err()).contains("an extent has"));
    }
    let early = Update { time_ns: time_ns - 1, extent: extent(3, 1) };
    assert!(cause(first.append(&[early]).await.unwrap_err()).contains("earlier"));
    first.update(extent(u64::MAX - 9, 9)).await.unwrap();
    assert_eq!(
        first.query(u64::MAX, 0..u64::MAX).await.unwrap(),
        [extent(1, 1), extent(u64::MAX - 9, 9)]
    );
    assert_eq!(first.query(time_ns - 1, 0..9).await.unwrap(), []);

    for (client, start) in clients.chunks(1).zip(4..) {
        open(client, "v").await.unwrap().update(extent(start, 1)).await.unwrap();
    }
    open(&clients[1..], "v").await.unwrap().update(extent(6, 1)).await.unwrap();
    assert!(matches!(open(&clients, "v").await, Err(Error::Diverged { servers: [0, 1], .. })));
    assert_eq!(open(&clients[..1], "v").await.unwrap().updates(), 3);

    clients[0].put("plain", "value").await.unwrap();
    assert!(cause(open(&clients, "plain").await.unwrap_err()).contains("something else"));
    assert!(cause(open(&clients, "").await.unwrap_err()).contains("a volume's name"));
    assert!(
        cause(Volume::open(clients.clone(), "v", settings(9, 1)).await.unwrap_err())
            .contains("other settings")
    );
    assert!(
        cause(Volume::open(clients.clone(), "w", settings(0, 1)).await.unwrap_err())
            .contains("a quantum has")
    );
    assert!(cause(query(&clients, "w", 0, 0..1).await.unwrap_err()).contains("no such volume"));
    assert!(clients[0].invoke("v", "x").await.unwrap_err().to_string().contains("cut short"));
}

#[tokio::test]
async fn nothing_ages_out_before_the_hook_has_taken_it() {
    let mut nodes = [Node::new().await, Node::new().await];
    let (mut model, mut settings, mut exported) =
        (Model::new(9, 2000, 40), settings(70, 2), Vec::new());
    settings.exports = true;
    let mut volume =
        Volume::open(vec![nodes[0].client().await, nodes[1].client().await], "v", settings)
            .await
            .unwrap();
    append(&mut volume, &mut model, 6 * 70 + 5).await;
    let is_waiting = |status: &Status| {
        (status.summarised_quanta, status.dropped_quanta, status.to_export) == (6, 0, Some(0))
    };
    eventually(async || volume.status().await.unwrap().iter().all(is_waiting).then_some(())).await;

    let failing = async |quantum, updates| match quantum {
        0 | 1 => {
            exported.extend(updates);
            Ok(())
        }
        _ => Err(Error::Invalid("the archive is full")),
    };
    assert!(matches!(volume.export(failing).await, Err(Error::Invalid("the archive is full"))));
    nodes[0].kill();
    let volume = Volume::open(vec![nodes[0].start().await, nodes[1].client().await], "v", settings)
        .await
        .unwrap();
    volume
        .export(async |_, updates| {
            exported.extend(updates);
            Ok::<_, Error>(())
        })
        .await
        .unwrap();
    assert_eq!(exported, model.updates[..4 * 70]);
    assert_eq!(settled(&volume, settings).await.to_export, None);

    let servers = [nodes[0].client().await, nodes[1].client().await];
    (settings.keep_quanta, settings.exports) = (0, false);
    assert!(Volume::open(servers.to_vec(), "v", settings).await.is_err());
    Volume::configure(&servers, "v", settings).await.unwrap();
    assert_eq!(settled(&volume, settings).await.dropped_quanta, 6);
}

#[tokio::test]
async fn quanta_age_out_by_time_in_idle_volumes_after_a_restart() {
    let (mut node, mut settings) = (Node::new().await, settings(2, 1000));
    settings.keep_for = Some(Duration::from_secs(2));
    let (client, mut volumes) = (node.client().await, Vec::new());
    for (name, later_ns) in [("a", 0), ("b", 0), ("young", 3600 << 30)] {
        let mut volume = Volume::open(vec![client.clone()], name, settings).await.unwrap();
        let extent = Extent { start: 0, blocks: 1, managed: 1 };
        let time_ns = volume.update(extent).await.unwrap() + later_ns;
        volume.append(&[Update { time_ns, extent }; 4]).await.unwrap();
        volumes.push(volume);
    }
    node.kill();
    node.start().await;
    for (volume, dropped) in volumes.iter().zip([2, 2, 0]) {
        let is_done =
            |all: &Vec<Status>| (all[0].summarised_quanta, all[0].dropped_quanta) == (2, dropped);
        eventually(async || volume.status().await.ok().filter(is_done)).await;
    }
}

#[tokio::test]
async fn a_deleted_volume_leaves_no_key_even_across_a_kill_and_its_name_is_free() {
    let (mut node, aged) = (Node::new().await, settings(100, 3));
    let mut servers = vec![node.client().await];
    let keys_of = async |servers: &[Client], name: u8| {
        keys(&servers[0])
            .await
            .iter()
            .filter(|key| key.ends_with(&[name]) && *key != b"\0newest")
            .count()
    };
    let mut models = [1, 2, 3, 4].map(|seed| Model::new(seed, 1 << 20, 3));
    for (name, model) in ["a", "b", "v", "c"].into_iter().zip(&mut models) {
        let settings = if name == "b" { settings(10, 1000) } else { aged };
        append(&mut Volume::open(servers.clone(), name, settings).await.unwrap(), model, 1050)
            .await;
    }

    // This one is in the middle of the list of volumes, and has a hundred quanta.
    let under_way =
        servers[0].invoke("b", [DELETE, 1].map(u64::to_le_bytes).concat()).await.unwrap();
    assert_eq!(*under_way, 1_u64.to_le_bytes());
    node.kill();
    servers = vec![node.start().await];
    eventually(async || (keys_of(&servers, b'b').await == 0).then_some(())).await;

    let mut writer = Volume::open(servers.clone(), "c", aged).await.unwrap();
    for name in ["c", "a", "never"] {
        Volume::delete(&servers, name).await.unwrap();
    }
    assert_eq!([keys_of(&servers, b'a').await, keys_of(&servers, b'c').await], [0, 0]);
    let refusal = writer.append(&models[3].extend(1)).await.unwrap_err();
    assert!(refusal.to_string().contains("no such volume"), "{refusal}");
    interrogate(&servers[0], &mut models[2], aged, 10).await;

    Volume::delete(&servers, "v").await.unwrap();
    assert_eq!(keys(&servers[0]).await, [b"\0newest"]);
    let again = Volume::open(servers.clone(), "v", settings(7, 1)).await.unwrap();
    // A client that still waits for the last deletion leaves the new volume alone.
    servers[0].invoke("v", [DELETE, 0].map(u64::to_le_bytes).concat()).await.unwrap();
    assert_eq!((again.updates(), again.query(u64::MAX, 0..u64::MAX).await.unwrap()), (0, vec![]));
}

#[tokio::test]
async fn a_server_is_resynchronised_however_far_behind_or_wrong_it_is() {
    let mut nodes = [Node::new().await, Node::new().await];
    let (mut model, settings) = (Model::new(10, 1 << 20, 2), settings(5000, 2));
    let (source, mut copy) = (nodes[0].client().await, nodes[1].client().await);
    let mut volume = Volume::open(vec![source.clone()], "v", settings).await.unwrap();
    let elsewhere =
        async |copy: &Client| Volume::open(vec![copy.clone()], "v", settings).await.unwrap();
    // The copy is new, a little behind, wrong, behind what is kept, and half made.
    for (round, missed) in [10, 6000, 10, 90_000, 20_000].into_iter().enumerate() {
        if round == 2 {
            elsewhere(&copy)
                .await
                .update(Extent { start: 0, blocks: 1, managed: 0 })
                .await
                .unwrap();
        }
        append(&mut volume, &mut model, missed).await;
        if round == 3 {
            settled(&volume, settings).await;
            let refusal = Volume::open(vec![source.clone(), copy.clone()], "v", settings).await;
            assert!(matches!(refusal, Err(Error::TooFarBehind { server: 1, .. })), "{refusal:?}");
            // The wrong way round, the only good copy would be lost.
            let refusal = elsewhere(&copy).await.resynchronise(source.clone()).await;
            assert!(matches!(refusal, Err(Error::Ahead)), "{refusal:?}");
        }
        if round == 4 {
            // These requests are a copy that breaks off after the first part of its map.
            let dropped = settled(&volume, settings).await.dropped_quanta;
            Volume::delete(std::slice::from_ref(&copy), "v").await.unwrap();
            elsewhere(&copy).await;
            copy.invoke("v", [SEED, dropped, 0, 0, 0, 5, 1, 7].map(u64::to_le_bytes).concat())
                .await
                .unwrap();
            nodes[1].kill();
            copy = nodes[1].start().await;
            assert!(query(std::slice::from_ref(&copy), "v", u64::MAX, 0..u64::MAX).await.is_err());
            assert!(Volume::open(vec![copy.clone()], "v", settings).await.is_err());
        }
        volume.resynchronise(copy.clone()).await.unwrap();
        interrogate(&copy, &mut model, settings, 5).await;
        append(&mut volume, &mut model, 100).await;
        settled(&volume, settings).await;
        Volume::open(vec![source.clone(), copy.clone()], "v", settings).await.unwrap();
        interrogate(&copy, &mut model, settings, 3).await;
        volume.leave_out(1).unwrap();
    }
    Volume::delete(std::slice::from_ref(&copy), "v").await.unwrap();
    assert_eq!(keys(&copy).await, [b"\0newest"]);
}
