//! Chooses between the two forms of the module `os`.

fn main() {
    println!("cargo::rustc-check-cfg=cfg(portable)");
    // This variable lets Linux run the tests of what other systems use.
    println!("cargo::rerun-if-env-changed=UDEPOT_PORTABLE");
    let is_linux = std::env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux");
    if !is_linux || std::env::var_os("UDEPOT_PORTABLE").is_some() {
        println!("cargo::rustc-cfg=portable");
    }
}
