package io.cacheguard;

import static java.util.Objects.requireNonNull;

import java.time.Duration;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.stream.Stream;

/** The options of a read. Immutable, so one instance can serve many calls. */
public final class ReadOptions {
  /** Twice the server's default lease. */
  static final Duration DEFAULT_TIMEOUT = Duration.ofSeconds(10);

  private static final ReadOptions DEFAULTS = builder().build();

  final Duration timeout;
  final Duration ttl;
  final String caller;
  final boolean refreshInForeground;
  private final String signature;
  private final Map<String, String> signatures;
  private final List<String> tags;
  private final Map<String, List<String>> tagsByKey;

  private ReadOptions(Builder builder) {
    timeout = builder.timeout;
    ttl = builder.ttl;
    caller = builder.caller;
    refreshInForeground = builder.refreshInForeground;
    signature = builder.signature;
    signatures = builder.signatures;
    tags = builder.tags;
    tagsByKey = builder.tagsByKey;
  }

  /** Returns the options with nothing set. */
  public static ReadOptions defaults() {
    return DEFAULTS;
  }

  /** Returns a builder with nothing set. */
  public static Builder builder() {
    return new Builder();
  }

  String signatureOf(String key) {
    return signatures.getOrDefault(key, signature);
  }

  /** Whether the server must judge this reader itself, by its name or its signature. */
  boolean identifiesReader(String key) {
    return isGiven(caller) || isGiven(signatureOf(key));
  }

  private static boolean isGiven(String option) {
    return option != null && !option.isEmpty();
  }

  Stream<String> tagsOf(String key) {
    return Stream.concat(tags.stream(), tagsByKey.getOrDefault(key, List.of()).stream());
  }

  /** Builds {@link ReadOptions}. */
  public static final class Builder {
    private Duration timeout = DEFAULT_TIMEOUT;
    private Duration ttl;
    private String caller;
    private boolean refreshInForeground;
    private String signature;
    private Map<String, String> signatures = Map.of();
    private List<String> tags = List.of();
    private Map<String, List<String>> tagsByKey = Map.of();

    private Builder() {}

    /** Sets how long the call may wait, for Redis too. Default: 10 s. It stops no loader. */
    public Builder timeout(Duration timeout) {
      this.timeout = Arguments.positive(timeout, "timeout");
      return this;
    }

    /** Sets how long a loaded value is fresh. Default: the policy's {@code TTL}. */
    public Builder ttl(Duration ttl) {
      this.ttl = Arguments.positive(ttl, "ttl");
      return this;
    }

    /** Makes the reader that is given a refresh run it as a load, and get the new value. */
    public Builder refreshInForeground(boolean refreshInForeground) {
      this.refreshInForeground = refreshInForeground;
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
      return new ReadOptions(this);
    }
  }
}
