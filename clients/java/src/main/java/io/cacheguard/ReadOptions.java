package io.cacheguard;

import static java.util.Objects.requireNonNull;

import io.cacheguard.internal.read.ReadTerms;
import io.cacheguard.internal.support.Arguments;
import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.CompletableFuture;
import java.util.function.BooleanSupplier;
import java.util.function.Supplier;

/** The options of a read. Immutable, so one instance can serve many calls. */
public final class ReadOptions {
  /** Twice the server's default lease. */
  static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(10);

  private static final ReadOptions DEFAULTS = builder().build();

  final ReadTerms terms;

  private ReadOptions(ReadTerms terms) {
    this.terms = terms;
  }

  /** Returns the options with nothing set. */
  public static ReadOptions defaults() {
    return DEFAULTS;
  }

  /** Returns a builder with nothing set. */
  public static Builder builder() {
    return new Builder();
  }

  /** Builds {@link ReadOptions}. */
  public static final class Builder {
    private Duration timeout = DEFAULT_TIMEOUT;
    private Duration ttl;
    private Duration age;
    private Supplier<? extends CompletableFuture<?>> waitLimit;
    private String caller;
    private boolean refreshInForeground;
    private BooleanSupplier obeysPlain = () -> false;
    private String signature;
    private Map<String, String> signatures = Map.of();
    private List<String> tags = List.of();
    private Map<String, List<String>> tagsByKey = Map.of();

    private Builder() {}

    /** Sets how long the call may wait for Redis and for other readers. Default: 10 s. */
    public Builder timeout(Duration timeout) {
      this.timeout = Arguments.positive(timeout, "timeout");
      return this;
    }

    /** Sets how long a loaded value is fresh. Default: the policy's {@code TTL}. */
    public Builder ttl(Duration ttl) {
      this.ttl = Arguments.positive(ttl, "ttl");
      return this;
    }

    /**
     * Says how long before the call its view of the database began, such as its transaction. What
     * it loads is not stored if the key or a tag has changed since then. Nested reads inherit it.
     */
    public Builder age(Duration age) {
      this.age = Arguments.notNegative(age, "age");
      return this;
    }

    /**
     * Limits the wait for other readers, for a reader that holds what their loaders may need, such
     * as a database connection. The function is called when the read first has to wait, in a
     * blocking reader's own thread. When its future completes, the reader runs its own loader,
     * outside the ceiling, and stores its result if the key still has no value. The future is
     * cancelled when the read ends.
     */
    public Builder waitLimit(Supplier<? extends CompletableFuture<?>> waitLimit) {
      this.waitLimit = requireNonNull(waitLimit, "waitLimit");
      return this;
    }

    /** Makes this reader run its refresh itself, on a guard that refreshes in the background. */
    public Builder refreshInForeground(boolean refreshInForeground) {
      this.refreshInForeground = refreshInForeground;
      return this;
    }

    /**
     * Makes a blocking {@link CacheGuard#getIfPresent} obey the policy's {@code PLAIN}, outside
     * loaders: one reader gets a miss and must set the key, and the others wait for that.
     *
     * @param mayWait is asked in the reader's thread, if the look-up was no hit
     */
    public Builder obeyPlain(BooleanSupplier mayWait) {
      obeysPlain = requireNonNull(mayWait, "mayWait");
      return this;
    }

    /** Says who is asking, for the server's suspects and bans. */
    public Builder caller(String caller) {
      this.caller = Arguments.name(caller, "caller");
      return this;
    }

    /** Sets the key's signature, for a policy with {@code SIGNED yes}. */
    public Builder signature(String signature) {
      this.signature = requireNonNull(signature, "signature");
      return this;
    }

    /** Sets the signatures of a page's keys. */
    public Builder signatures(Map<String, String> byKey) {
      signatures = Map.copyOf(byKey);
      return this;
    }

    /** Sets the tags of every value that the read loads. */
    public Builder tags(String... tags) {
      return tags(List.of(tags));
    }

    /** Sets the tags of every value that the read loads. */
    public Builder tags(Collection<String> tags) {
      this.tags = Arguments.tags(tags);
      return this;
    }

    /** Sets further tags for single keys of a page. */
    public Builder tagsByKey(Map<String, ? extends Collection<String>> byKey) {
      Map<String, List<String>> checked = new HashMap<>();
      byKey.forEach((key, tags) -> checked.put(key, Arguments.tags(tags)));
      tagsByKey = checked;
      return this;
    }

    /** Returns the options. */
    public ReadOptions build() {
      return new ReadOptions(
          new ReadTerms(
              timeout,
              ttl,
              age,
              waitLimit,
              caller,
              refreshInForeground,
              obeysPlain,
              signature,
              signatures,
              tags,
              tagsByKey));
    }
  }
}
