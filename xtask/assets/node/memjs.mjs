// memjs, against servers on loopback: memjs.mjs OPEN_PORT SASL_PORT

import assert from "node:assert/strict";
import process from "node:process";

import memjs from "memjs";

for (const server of [`127.0.0.1:${process.argv[2]}`, `user:secret@127.0.0.1:${process.argv[3]}`]) {
  const client = memjs.Client.create(server, { timeout: 60, conntimeout: 60, retries: 1 });
  const read = async (key) => (await client.get(key)).value?.toString();
  await client.flush();
  assert.ok(await client.set("s", "b", { expires: 60 }));
  assert.ok(!(await client.add("s", "x", {})) && !(await client.replace("none", "x", {})));
  // Its `prepend` sends the opcode of `append`.
  assert.ok((await client.append("s", "c")) && (await client.touch("s", 600)));
  assert.equal(await read("s"), "bc");
  assert.equal((await client.increment("n", 1, { initial: 10 })).value, 10);
  assert.equal((await client.decrement("n", 3, {})).value, 7);
  const keys = Array.from({ length: 100 }, (_, number) => `k${number}`);
  await Promise.all(keys.map((key) => client.set(key, key.repeat(1000), {})));
  assert.deepEqual(await Promise.all(keys.map(read)), keys.map((key) => key.repeat(1000)));
  assert.ok(await client.delete("s"));
  assert.equal(await read("s"), undefined);
  client.close();
}
process.stdout.write("memjs works\n");
