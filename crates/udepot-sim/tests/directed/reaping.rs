use udepot_core::Condition;

use crate::rig::{Rig, complete_oldest, run};

/// A value whose head has not landed is orphaned on the device, and once deleted it is orphaned by the
/// decisions too. Its chunks must still wait for what was decided in between.
#[test]
fn a_value_that_is_stored_patched_and_deleted_within_one_commit_leaves_no_chunk() {
    for reaper_starts_at in 0..12 {
        let mut rig = Rig::chunking();
        let (store, disk) = (rig.store.clone(), rig.disk.clone());
        rig.run(store.put("old", [1; 150])).unwrap();
        let without_maintenance = |rig: &mut Rig| {
            complete_oldest(&disk);
            rig.poll_driver();
        };
        run(store.delete("old"), || without_maintenance(&mut rig)).unwrap();

        let brief_life = async {
            store.put("new", [2; 150]).await.unwrap();
            store.put_range("new", 60, [3; 10], Condition::Always).await.unwrap();
            store.delete("new").await.unwrap();
        };
        let mut steps = 0;
        run(brief_life, || {
            if steps == reaper_starts_at {
                rig.poll_maintenance();
            }
            steps += 1;
            without_maintenance(&mut rig);
        });
        rig.poll_maintenance();
        for _ in 0..5 {
            rig.run(store.flush()).unwrap();
            (0..20).for_each(|_| rig.step());
        }
        assert_eq!(rig.engine.index_entries(), 0, "{reaper_starts_at}");
    }
}
