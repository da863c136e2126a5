package udepot.ycsb.peers;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.util.Properties;
import java.util.function.Consumer;
import org.rocksdb.BlockBasedTableConfig;
import org.rocksdb.BloomFilter;
import org.rocksdb.Cache;
import org.rocksdb.CompressionType;
import org.rocksdb.FlushOptions;
import org.rocksdb.LRUCache;
import org.rocksdb.Options;
import org.rocksdb.RocksDB;
import org.rocksdb.RocksDBException;
import org.rocksdb.RocksIterator;
import org.rocksdb.WriteBufferManager;
import org.rocksdb.WriteOptions;
import udepot.ycsb.RecordDb;

/**
 * RocksDB in the directory rocksdb.path, with every write synced, direct I/O, and rocksdb.memory
 * bytes for its memtables, indexes, filters and blocks together. With rocksdb.compact=true it is
 * compacted before it closes.
 */
public final class RocksDb extends RecordDb {
    @Override
    protected Values open(Properties properties) throws IOException, RocksDBException {
        RocksDB.loadLibrary();
        long memory = Long.parseLong(required(properties, "rocksdb.memory"));
        // One shard, so that a whole file's index and filter fit beside each other.
        Cache cache = new LRUCache(memory, 0, false, 0.5);
        BlockBasedTableConfig tables = new BlockBasedTableConfig()
                .setBlockCache(cache)
                .setFilterPolicy(new BloomFilter(10))
                .setCacheIndexAndFilterBlocks(true)
                .setCacheIndexAndFilterBlocksWithHighPriority(true)
                .setPinL0FilterAndIndexBlocksInCache(true);
        Options options = new Options()
                .setCreateIfMissing(true)
                .setTableFormatConfig(tables)
                .setCompressionType(CompressionType.NO_COMPRESSION)
                .setWriteBufferSize(memory / 4)
                .setWriteBufferManager(new WriteBufferManager(memory / 2, cache))
                .setUseDirectReads(true)
                .setUseDirectIoForFlushAndCompaction(true)
                // A log that is written over needs no metadata synced with it.
                .setRecycleLogFileNum(4)
                // Its writers would otherwise spin on cores that are few.
                .setEnableWriteThreadAdaptiveYield(false)
                .setAllowConcurrentMemtableWrite(false);
        RocksDB db = RocksDB.open(options, required(properties, "rocksdb.path"));
        if (Boolean.parseBoolean(properties.getProperty("dotransactions"))) {
            writeLogs(db, memory / 4);
        }
        boolean compacts = Boolean.parseBoolean(properties.getProperty("rocksdb.compact"));
        return new Bytes(db, new WriteOptions().setSync(true), compacts);
    }

    /**
     * RocksDB reuses only logs that it wrote since it was opened, and a short run would end before
     * it has any. This leaves it two, of about a memtable's size, and one deleted key.
     */
    private static void writeLogs(RocksDB db, long bytes) throws RocksDBException {
        byte[] key = "filler".getBytes(UTF_8);
        byte[] filler = new byte[1 << 16];
        try (WriteOptions synced = new WriteOptions().setSync(true);
                FlushOptions waiting = new FlushOptions().setWaitForFlush(true)) {
            for (int log = 0; log < 2; log++) {
                for (long written = 0; written < bytes * 9 / 10; written += filler.length) {
                    db.put(key, filler);
                }
                db.delete(synced, key);
                db.flush(waiting);
            }
        }
    }

    private record Bytes(RocksDB db, WriteOptions synced, boolean compacts) implements Values {
        @Override
        public byte[] get(String key) throws RocksDBException {
            return db.get(key.getBytes(UTF_8));
        }

        @Override
        public void put(String key, byte[] value) throws RocksDBException {
            db.put(synced, key.getBytes(UTF_8), value);
        }

        @Override
        public boolean delete(String key) throws RocksDBException {
            db.delete(synced, key.getBytes(UTF_8));
            return true;
        }

        @Override
        public void range(String first, int count, Consumer<byte[]> visit) throws RocksDBException {
            try (RocksIterator keys = db.newIterator()) {
                keys.seek(first.getBytes(UTF_8));
                for (int seen = 0; seen < count && keys.isValid(); seen++, keys.next()) {
                    visit.accept(keys.value());
                }
                keys.status();
            }
        }

        @Override
        public void close() throws RocksDBException {
            if (compacts) {
                db.compactRange();
            }
            db.closeE();
        }
    }
}
