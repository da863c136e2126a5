use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use metrics::{Counter, Gauge, Histogram, Key, KeyName, Metadata, Recorder, SharedString, Unit};

use crate::{Site, eventually};

#[derive(Default)]
struct Values(Mutex<BTreeMap<String, Arc<AtomicU64>>>);

impl Values {
    fn of(&self, key: &Key) -> Arc<AtomicU64> {
        let labels: String =
            key.labels().map(|label| format!(" {}={}", label.key(), label.value())).collect();
        self.0.lock().unwrap().entry(format!("{}{labels}", key.name())).or_default().clone()
    }

    fn read(&self, name: &str) -> u64 {
        self.0.lock().unwrap()[name].load(Relaxed)
    }
}

impl Recorder for Values {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.of(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.of(key))
    }

    fn register_histogram(&self, _: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::noop()
    }
}

#[test]
fn statistics_are_reported_while_open_and_counters_go_on_after_a_reopening() {
    let (site, values) = (Site::new(), Values::default());
    let open = || {
        let builder = site.builder().metrics("s");
        metrics::with_local_recorder(&values, || builder.open_or_create()).unwrap().blocking()
    };
    let store = open();
    store.load([("a", ""), ("b", "")]).unwrap();
    eventually(|| f64::from_bits(values.read("udepot_keys store=s")) == 2.0);
    drop(store);
    let store = open();
    store.put("c", "").unwrap();
    store.close().unwrap();
    assert_eq!(values.read("udepot_puts_total store=s"), 3);
}
