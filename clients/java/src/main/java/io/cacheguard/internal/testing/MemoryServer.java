package io.cacheguard.internal.testing;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.util.concurrent.TimeUnit.NANOSECONDS;

import java.util.ArrayList;
import java.util.Arrays;
import java.util.Collections;
import java.util.HashMap;
import java.util.HashSet;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;

/**
 * The commands that a guard sends, under the default policy. It queues no reader, but says {@code
 * busy}. Every write is the guard's own, so a poll never has news.
 */
final class MemoryServer {
  private static final long TTL = 300_000;
  private static final long NULL_TTL = 30_000;
  private static final long EPOCH = 1;
  private static final int MAX_STORED_TAGS = 4_096;

  /** A value, or a null. */
  private record Entry(String value, List<String> tags, long expires) {}

  private static final class Lease {
    String key;
    String request;
    long granted;
    final long grantedNanos = System.nanoTime();
    boolean isCancelled;
    final Set<String> invalidatedTags = new HashSet<>();
  }

  /** The options of a command. */
  private record Options(List<String> words, List<String> tags) {
    static Options of(List<String> command, int from) {
      List<String> rest = command.subList(from, command.size());
      int tags = rest.indexOf("TAGS");
      return tags < 0
          ? new Options(rest, List.of())
          : new Options(rest.subList(0, tags), rest.subList(tags + 1, rest.size()));
    }

    /** Its tags, and the one that only keeps it out. */
    List<String> fences() {
      int at = words.indexOf("FENCE");
      return at < 0 ? tags : Stream.concat(tags.stream(), Stream.of(words.get(at + 1))).toList();
    }

    long number(String name, long otherwise) {
      int at = words.indexOf(name);
      return at < 0 ? otherwise : Long.parseLong(words.get(at + 1));
    }
  }

  private final Map<String, Entry> entries = new HashMap<>();
  private final Map<String, Lease> byToken = new HashMap<>();

  /** The lease of each key that has not changed since it was granted. */
  private final Map<String, Lease> byKey = new HashMap<>();

  private final Map<String, Long> keyHolds = new HashMap<>();
  private final Map<String, Long> tagHolds = new HashMap<>();

  /** When each key and tag last changed, in nanoseconds. */
  private final Map<String, Long> keyChanges = new HashMap<>();

  private final Map<String, Long> tagChanges = new HashMap<>();

  /** Until when each reader of a key gets a lease of its own. */
  private final Map<String, Long> passes = new HashMap<>();

  private long tokens;

  /** For how long a lease lasts, or 0 before the first poll has said so. */
  private volatile long maxLoad;

  boolean isPolled() {
    return maxLoad > 0;
  }

  synchronized Object run(List<String> command) {
    String key = command.size() > 1 ? command.get(1) : null;
    return switch (command.get(0)) {
      case "CG.READ" -> read(key, false, readOptions(command));
      case "CG.GET" -> read(key, true, readOptions(command));
      case "CG.FILL" -> fill(key, command.get(2), command.get(3), Options.of(command, 4));
      case "CG.FILLNULL" -> fill(key, command.get(2), null, Options.of(command, 3));
      case "CG.POLL" -> {
        maxLoad = Options.of(command, 3).number("RENEW", 0);
        yield List.of(EPOCH, List.of(), List.of(), List.of());
      }
      // The caller picks its keys from all of them.
      case "SCAN" ->
          List.of(
              bytes("0"),
              Stream.concat(entries.keySet().stream(), byKey.keySet().stream())
                  .map(MemoryServer::bytes)
                  .toList());
      // It follows only a miss, and no policy has PLAIN.
      case "GET" -> null;
      default -> write(command, key) ? 1L : 0L;
    };
  }

  private boolean write(List<String> command, String key) {
    return switch (command.get(0)) {
      case "CG.FAIL", "CG.RELEASE" -> end(command.get(2));
      case "CG.PASS" -> pass(command.get(2));
      case "CG.CANCEL" -> cancel(byKey.get(key), command.get(3));
      case "CG.SET" -> set(key, command.get(2), Options.of(command, 3));
      case "CG.SETNULL" -> set(key, null, Options.of(command, 2));
      case "CG.DEL", "CG.ADMIT" -> delete(key, Options.of(command, 2));
      case "DEL" -> remove(key);
      case "CG.INVALIDATE" -> invalidate(Options.of(command, 1));
      default -> true;
    };
  }

  /** Leaves out the caller and the signature, which could be spelled like options. */
  private static Options readOptions(List<String> command) {
    List<String> words = new ArrayList<>();
    for (int i = 2; i < command.size(); i++) {
      if (command.get(i).equals("CALLER") || command.get(i).equals("SIG")) {
        i++;
      } else {
        words.add(command.get(i));
      }
    }
    return new Options(words, List.of());
  }

  private List<Object> read(String key, boolean mayLease, Options options) {
    entries.computeIfPresent(key, (same, entry) -> entry.expires() > now() ? entry : null);
    Entry entry = entries.get(key);
    Lease lease = byKey.get(key);
    boolean free =
        lease == null
            || lease.isCancelled
            || (isPolled() && now() - lease.granted >= maxLoad)
            || passes.getOrDefault(key, Long.MIN_VALUE) > now();
    if (entry != null && entry.value() != null && free && options.words().contains("REFRESH")) {
      return reply("refresh", entry.value(), grant(key, options));
    }
    if (entry != null) {
      List<Object> found = reply(entry.value() == null ? "null" : "hit", entry.value(), null);
      found.set(3, fresh(entry, options));
      found.set(4, entry.tags().stream().map(MemoryServer::bytes).toList());
      return found;
    }
    if (!mayLease) {
      return reply("ask", null, null);
    }
    return free ? reply("load", null, grant(key, options)) : reply("busy", null, "5");
  }

  private String grant(String key, Options options) {
    var lease = new Lease();
    lease.key = key;
    lease.request = Long.toString(options.number("REQUEST", 0));
    lease.granted = now();
    String token = Long.toString(++tokens);
    byToken.put(token, lease);
    byKey.put(key, lease);
    return token;
  }

  private static boolean cancel(Lease lease, String request) {
    boolean found = lease != null && lease.request.equals(request);
    if (found) {
      lease.isCancelled = true;
    }
    return found;
  }

  private static long fresh(Entry entry, Options options) {
    return Math.min(entry.expires() - now(), options.number("KEEP", Long.MAX_VALUE));
  }

  private Object fill(String key, String token, String value, Options options) {
    Lease lease = byToken.get(token);
    boolean stored = false;
    if (lease != null
        && byKey.get(lease.key) == lease
        && !changedWithinAge(lease.key, options, lease.grantedNanos)
        && Collections.disjoint(lease.invalidatedTags, options.fences())) {
      long heldUntil =
          Stream.concat(
                  Stream.of(keyHolds.get(lease.key)), options.fences().stream().map(tagHolds::get))
              .filter(end -> end != null && end > lease.granted)
              .min(Long::compare)
              .orElse(Long.MAX_VALUE);
      stored = store(lease.key, value, options, heldUntil);
    }
    end(token);
    long count = stored ? 1 : 0;
    return options.words().contains("KEEP")
        ? List.of(count, stored ? fresh(entries.get(key), options) : 0L, EPOCH)
        : (Object) count;
  }

  private boolean pass(String token) {
    Lease lease = byToken.get(token);
    if (lease != null && byKey.get(lease.key) == lease) {
      passes.put(lease.key, now() + NULL_TTL);
    }
    return end(token);
  }

  private boolean changedWithinAge(String key, Options options, long nanoTime) {
    int at = options.words().indexOf("AGE");
    if (at < 0) {
      return false;
    }
    long since = nanoTime - (long) (1e6 * Double.parseDouble(options.words().get(at + 1)));
    return Stream.concat(
            Stream.of(keyChanges.get(key)), options.fences().stream().map(tagChanges::get))
        .anyMatch(changed -> changed != null && changed - since >= 0);
  }

  private boolean set(String key, String value, Options options) {
    boolean outdated = changedWithinAge(key, options, System.nanoTime());
    if (!options.words().contains("LOADED")) {
      keyChanges.put(key, System.nanoTime());
    }
    return outdated ? remove(key) : store(key, value, options, Long.MAX_VALUE);
  }

  private boolean end(String token) {
    Lease lease = byToken.remove(token);
    if (lease != null) {
      byKey.remove(lease.key, lease);
    }
    return lease != null;
  }

  private boolean store(String key, String value, Options options, long latestExpiry) {
    long expires =
        Math.min(latestExpiry, now() + options.number("PX", value == null ? NULL_TTL : TTL));
    remove(key);
    if (options.tags().size() > MAX_STORED_TAGS || expires <= now()) {
      return false;
    }
    entries.put(key, new Entry(value, options.tags(), expires));
    return true;
  }

  private boolean delete(String key, Options options) {
    hold(keyHolds, key, options);
    keyChanges.put(key, System.nanoTime());
    return remove(key);
  }

  private boolean remove(String key) {
    passes.remove(key);
    byKey.remove(key);
    return entries.remove(key) != null;
  }

  private boolean invalidate(Options options) {
    Set<String> tags = Set.copyOf(options.tags());
    tags.forEach(tag -> hold(tagHolds, tag, options));
    tags.forEach(tag -> tagChanges.put(tag, System.nanoTime()));
    byToken.values().forEach(lease -> lease.invalidatedTags.addAll(tags));
    entries.values().removeIf(entry -> !Collections.disjoint(tags, entry.tags()));
    return true;
  }

  private static void hold(Map<String, Long> holds, String name, Options options) {
    if (options.words().contains("HOLD")) {
      holds.merge(name, now() + options.number("HOLD", 0), Math::max);
    }
  }

  /** Makes a reply as {@code INBOX} gives it. */
  private static List<Object> reply(String status, String value, String detail) {
    return Arrays.asList(bytes(status), bytes(value), bytes(detail), 0L, List.of(), EPOCH, 0L);
  }

  private static byte[] bytes(String word) {
    return word == null ? null : word.getBytes(ISO_8859_1);
  }

  private static long now() {
    return NANOSECONDS.toMillis(System.nanoTime());
  }
}
