//! The native methods of `udepot.Native`, which says what each takes and gives.
#![allow(unsafe_code, unreachable_pub)]

#[macro_use]
mod call;

mod arguments;
mod keys;
mod store;

use udepot_binding::{Handles, Scan, Store};

static STORES: Handles<Store> = Handles::new("store");
static SCANS: Handles<Scan> = Handles::new("scan");
