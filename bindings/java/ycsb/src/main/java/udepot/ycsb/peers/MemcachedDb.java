package udepot.ycsb.peers;

import java.io.IOException;
import java.util.Properties;
import java.util.concurrent.ExecutionException;
import net.spy.memcached.AddrUtil;
import net.spy.memcached.MemcachedClient;
import udepot.ycsb.RecordDb;

/** The memcached at memcached.address, through spymemcached with its defaults. */
public final class MemcachedDb extends RecordDb {
    @Override
    protected Values open(Properties properties) throws IOException {
        String address = required(properties, "memcached.address");
        return new Bytes(new MemcachedClient(AddrUtil.getAddresses(address)));
    }

    private record Bytes(MemcachedClient client) implements Values {
        @Override
        public byte[] get(String key) {
            return (byte[]) client.get(key);
        }

        @Override
        public void put(String key, byte[] value)
                throws ExecutionException, InterruptedException, IOException {
            if (!client.set(key, 0, value).get()) {
                throw new IOException("memcached did not store " + key);
            }
        }

        @Override
        public boolean delete(String key) throws ExecutionException, InterruptedException {
            return client.delete(key).get();
        }

        @Override
        public void close() {
            client.shutdown();
        }
    }
}
