import com.github.benmanes.caffeine.cache.Caffeine;
import com.github.benmanes.caffeine.cache.LoadingCache;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.lang.invoke.MethodHandles;
import java.lang.invoke.VarHandle;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.Arrays;
import java.util.BitSet;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.LongAccumulator;
import java.util.concurrent.atomic.LongAdder;

/**
 * Caffeine behind the protocol of worker.c: {@code CaffeineWorker CAPACITY NAME}. With "inline" in
 * the name, callers do its maintenance. With "ticker", the TTL is checked against a variable that
 * another thread advances, and not against System.nanoTime. Equal keys are one object with a stored
 * hash, and statistics are off.
 */
public final class CaffeineWorker {
    private static final int VALUE_SIZE = 100, TTL_S = 3600, CHUNK = 100, TICK_MS = 4;
    private static final VarHandle WORD =
        MethodHandles.byteArrayViewVarHandle(long[].class, ByteOrder.BIG_ENDIAN);

    private record Key(long first, long second, int hash) {
        static Key of(long first, long second) {
            long bits = first ^ second;
            bits = (bits ^ bits >>> 32) * 0xd6e8feb86659fd93L;
            bits = (bits ^ bits >>> 32) * 0xd6e8feb86659fd93L;
            return new Key(first, second, (int) (bits >>> 32));
        }

        @Override
        public int hashCode() {
            return hash;
        }
    }

    private static volatile long coarseNs = System.nanoTime();

    private final Map<Key, Key> interned = new HashMap<>();
    private final LongAdder misses = new LongAdder();
    private final int[] nextChunks = new int[64];
    private final LoadingCache<Key, byte[]> cache;
    private final LongAccumulator beganNs = new LongAccumulator(Math::min, Long.MAX_VALUE);
    private final LongAccumulator endedNs = new LongAccumulator(Math::max, Long.MIN_VALUE);
    private Key[] keys;

    private CaffeineWorker(long capacity, String name) {
        // No initialCapacity: with one, Caffeine records every read from the start, and is slower.
        var builder = Caffeine.newBuilder()
            .maximumSize(capacity)
            .expireAfterWrite(TTL_S, TimeUnit.SECONDS);
        if (name.contains("ticker"))
            builder.ticker(() -> coarseNs);
        if (name.contains("inline"))
            builder.executor(Runnable::run);
        cache = builder.build(key -> {
            misses.increment();
            return valueOf(key);
        });
    }

    private static byte[] valueOf(Key key) {
        byte[] value = new byte[VALUE_SIZE];
        Arrays.fill(value, (byte) 'v');
        WORD.set(value, 0, key.first);
        WORD.set(value, 8, key.second);
        return value;
    }

    private void operate(int from, int to, boolean mix) {
        for (int i = from; i < to; i++) {
            Key key = keys[i];
            if (mix && i % 10 == 9)
                cache.put(key, valueOf(key));
            else if ((long) WORD.get(cache.get(key), 8) != key.second)
                throw new AssertionError("wrong value");
        }
    }

    private long load(String path) throws IOException {
        var file = ByteBuffer.wrap(Files.readAllBytes(Path.of(path)));
        keys = new Key[file.remaining() / 16];
        for (int i = 0; i < keys.length; i++)
            keys[i] = interned.computeIfAbsent(Key.of(file.getLong(), file.getLong()), key -> key);
        System.gc(); // Or a round pays for moving all of this.
        return 0;
    }

    private long pass() {
        for (int i = 0; i < keys.length; i += CHUNK)
            operate(i, Math.min(i + CHUNK, keys.length), false);
        cache.cleanUp();
        return keys.length;
    }

    private long spread(int buckets) {
        var used = new BitSet(buckets);
        for (Key key : keys)
            used.set((key.hash ^ key.hash >>> 16) & (buckets - 1)); // As ConcurrentHashMap does.
        return used.cardinality();
    }

    /** Times itself, so that starting and joining threads is left out, as it is in worker.c. */
    private long cycle(int thread, int chunks, long deadlineNs, boolean mix) {
        long operations = 0;
        int next = nextChunks[thread];
        beganNs.accumulate(System.nanoTime());
        for (; coarseNs < deadlineNs; operations += CHUNK) {
            if (next >= chunks)
                next = 0;
            int from = (thread * chunks + next++) * CHUNK;
            operate(from, from + CHUNK, mix);
        }
        endedNs.accumulate(System.nanoTime());
        nextChunks[thread] = next;
        return operations;
    }

    private long run(String[] arguments, boolean mix) throws InterruptedException {
        Thread[] threads = new Thread[Integer.parseInt(arguments[0])];
        int chunks = keys.length / CHUNK / threads.length;
        long deadlineNs = coarseNs + TimeUnit.MILLISECONDS.toNanos(Long.parseLong(arguments[1]));
        var operations = new LongAdder();
        for (int i = 0; i < threads.length; i++) {
            int thread = i;
            threads[i] = new Thread(() -> operations.add(cycle(thread, chunks, deadlineNs, mix)));
            threads[i].start();
        }
        while (coarseNs < deadlineNs) {
            Thread.sleep(TICK_MS);
            coarseNs = System.nanoTime();
        }
        for (Thread thread : threads)
            thread.join();
        return operations.sum();
    }

    private void obey(String[] command) throws IOException, InterruptedException {
        coarseNs = System.nanoTime();
        long operations = switch (command[0]) {
            case "load" -> load(command[1]);
            case "pass" -> pass();
            case "spread" -> spread(Integer.parseInt(command[1]));
            case "run", "mix" -> run(command[1].split(" "), command[0].equals("mix"));
            default -> throw new IllegalArgumentException(command[0]);
        };
        long began = beganNs.getThenReset(), ended = endedNs.getThenReset();
        long ns = ended > began ? ended - began : 0;
        cache.cleanUp(); // Maintenance must not run on into another subject's round.
        System.out.println(operations + " " + ns + " " + misses.sumThenReset());
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        Thread.setDefaultUncaughtExceptionHandler((thread, error) -> {
            error.printStackTrace();
            System.exit(1);
        });
        var worker = new CaffeineWorker(Long.parseLong(args[0]), args[1]);
        var input = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = input.readLine()) != null;)
            worker.obey(line.split(" ", 2));
    }
}
