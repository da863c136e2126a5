//! `increment` and `transact`.

use serde_json::json;

use crate::Site;
use crate::remote::served;

fn count_and_transact(site: &Site, at: &str) {
    let transact = |steps: &str| site.run(&format!("transact {at} {steps}"));
    let printed = |steps: &str| site.ok(&format!("transact {at} {steps}")).text().to_owned();
    assert_eq!(site.ok(&format!("increment {at} ann")).text(), "1\n");
    assert_eq!(site.ok(&format!("increment {at} ann -101 --json")).last()["number"], -100);
    site.ok(&format!("pool create {at} audit"));

    let transfer =
        "absent done increment ann -30 INCREMENT bob 30 put done yes pool audit put log a\tb";
    assert_eq!(printed(transfer), "ann\t-130\nbob\t30\n");
    transact(transfer).ends(3, "\"done\" is present");
    transact("delete bob expect ann 0").ends(3, "has another value");
    transact("delete bob increment done 1").ends(2, "number");
    transact("delete bob pool missing put k v").ends(1, "missing");
    transact("delete bob put k").ends(2, "lacks its value");
    transact("delete bob increment ann 1.5").ends(2, "\"1.5\" is not a whole number");
    transact("delete bob set k v").ends(2, "\"set\" is not a step");
    assert_eq!(printed("get bob get k pool audit get log"), "bob\t30\nk\nlog\ta\\tb\n");

    let steps = "--pool audit --json -- put k -v get k pool '' expect bob 30 delete bob get bob";
    assert_eq!(
        site.ok(&format!("transact {at} {steps}")).objects(),
        [json!({ "pool": "audit", "key": "k", "value": "-v" }), json!({ "key": "bob" })]
    );
}

#[test]
fn a_file_takes_all_steps_or_none() {
    count_and_transact(&Site::new(), "s");
}

#[test]
fn a_server_takes_all_steps_or_none() {
    let site = Site::new();
    served(&site, None, |address| count_and_transact(&site, address));
}
