package io.cacheguard.timed;

import static java.util.concurrent.TimeUnit.MILLISECONDS;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Queue;
import java.util.Set;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.ExecutorService;
import java.util.concurrent.Executors;
import java.util.concurrent.Phaser;
import java.util.concurrent.atomic.AtomicLong;
import java.util.concurrent.atomic.LongAdder;
import java.util.function.Function;
import java.util.function.IntConsumer;

/** The suite's requests that loop inside a driver. The drivers of the peers use it too. */
public final class TimedWork {
  public static final Set<String> OPS = Set.of("repeat", "replay", "crowd", "watch");

  private static final int ROW_BYTES = 100;

  /** The threads outlive a request, since one that ends takes time from those that are timed. */
  private static final ExecutorService THREADS = Executors.newCachedThreadPool();

  private final Subject subject;
  private final Message request;
  private final int workers;
  private final SleepingQuery query;

  private TimedWork(Subject subject, Message request) {
    this.subject = subject;
    this.request = request;
    workers = request.number("workers").orElse(1);
    query = new SleepingQuery(request.number("load_ms").orElse(0));
  }

  /** Runs one of {@link #OPS}, and returns its {@code ok}. */
  public static Map<String, Object> run(Subject subject, Message request) {
    var work = new TimedWork(subject, request);
    return switch (request.op()) {
      case "repeat" -> work.repeat();
      case "replay" -> work.replay();
      case "crowd" -> work.crowd();
      case "watch" -> work.watch();
      default -> throw new IllegalArgumentException("unknown op: " + request.op());
    };
  }

  private Map<String, Object> repeat() {
    if (!request.flag("plain")) {
      return repeat(key -> subject.read(key, query));
    }
    Subject.PlainGet plain = subject.openPlain(workers);
    try {
      return repeat(plain.get());
    } finally {
      plain.close().run();
    }
  }

  private Map<String, Object> repeat(Function<String, byte[]> read) {
    String key = request.text("key").orElseThrow();
    int count = request.number("count").orElseThrow();
    long nanos =
        time(
            worker -> {
              // The value escapes, so the compiler cannot leave its copy out.
              byte[][] last = new byte[1][];
              for (int i = 0; i < count; i++) {
                last[0] = read.apply(key);
              }
              query.sink = last;
            });
    return Map.of("nanos", nanos);
  }

  private Map<String, Object> replay() {
    List<String> lines;
    try {
      lines = Files.readAllLines(Path.of(request.text("path").orElseThrow()));
    } catch (IOException error) {
      throw new UncheckedIOException(error);
    }
    long limit = request.millis("duration_ms").map(Duration::toNanos).orElse(Long.MAX_VALUE);
    var reads = new LongAdder();
    var writes = new LongAdder();
    long nanos =
        time(
            worker -> {
              long began = System.nanoTime();
              for (int i = worker;
                  i < lines.size() && System.nanoTime() - began < limit;
                  i += workers) {
                String line = lines.get(i);
                if (line.charAt(0) == 'r') {
                  subject.read(line.substring(2), query);
                  reads.increment();
                } else {
                  subject.invalidate(line.substring(2));
                  writes.increment();
                }
              }
            });
    return Map.of(
        "reads", reads.sum(), "writes", writes.sum(), "loads", query.ends.size(), "nanos", nanos);
  }

  private Map<String, Object> crowd() {
    String key = request.text("key").orElseThrow();
    Queue<Long> returned = new ConcurrentLinkedQueue<>();
    time(
        worker -> {
          subject.read(key, query);
          returned.add(Message.now());
        });
    return Map.of("loaded", List.copyOf(query.ends), "returned", List.copyOf(returned));
  }

  private Map<String, Object> watch() {
    record Seen(String key, String value) {}
    List<String> keys = request.list("keys");
    long end = System.nanoTime() + request.millis("duration_ms").orElseThrow().toNanos();
    Map<Seen, Long> lastBegan = new HashMap<>();
    while (System.nanoTime() - end < 0) {
      for (String key : keys) {
        long began = Message.now();
        byte[] value = subject.read(key, query);
        lastBegan.put(new Seen(key, value == null ? null : HexFormat.of().formatHex(value)), began);
      }
      Thread.yield();
    }
    List<Object[]> seen = new ArrayList<>();
    lastBegan.forEach((what, at) -> seen.add(new Object[] {what.key(), what.value(), at}));
    return Map.of("seen", seen);
  }

  /** Starts the workers together, and returns the nanoseconds until the last one ended. */
  private long time(IntConsumer work) {
    var began = new AtomicLong();
    var start =
        new Phaser(workers) {
          @Override
          protected boolean onAdvance(int phase, int parties) {
            began.set(System.nanoTime());
            return true;
          }
        };
    var ends = new CompletableFuture<?>[workers];
    for (int i = 0; i < workers; i++) {
      int worker = i;
      ends[i] =
          CompletableFuture.runAsync(
              () -> {
                start.arriveAndAwaitAdvance();
                work.accept(worker);
              },
              THREADS);
    }
    CompletableFuture.allOf(ends).join();
    return System.nanoTime() - began.get();
  }

  private static final class SleepingQuery implements Subject.Query {
    final Queue<Long> ends = new ConcurrentLinkedQueue<>();
    volatile Object sink;
    private final int millis;

    SleepingQuery(int millis) {
      this.millis = millis;
    }

    @Override
    public byte[] run() {
      try {
        MILLISECONDS.sleep(millis);
      } catch (InterruptedException interrupted) {
        throw new IllegalStateException(interrupted);
      }
      return row();
    }

    @Override
    public CompletableFuture<byte[]> start() {
      return CompletableFuture.supplyAsync(
          this::row, CompletableFuture.delayedExecutor(millis, MILLISECONDS, Runnable::run));
    }

    private byte[] row() {
      ends.add(Message.now());
      return new byte[ROW_BYTES];
    }
  }
}
