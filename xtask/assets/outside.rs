//! The program that `cargo xtask install` builds outside the checkout.

use udepot_core::Store;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let store = Store::builder("app.udepot").capacity(1 << 30).open_or_create()?;
    store.put("k", "v").await?;
    let value = store.get("k").await?;
    store.delete("k").await?;
    store.close().await?;

    println!("{}", std::str::from_utf8(&value.ok_or("the value is missing")?)?);
    Ok(())
}
