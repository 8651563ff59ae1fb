package io.cacheguard;

import io.cacheguard.internal.support.Arguments;
import io.cacheguard.internal.write.Writes;
import java.time.Duration;
import java.util.Collection;
import java.util.List;

/** The options of {@link CacheGuard#set}. Immutable. */
public final class WriteOptions {
  private static final WriteOptions DEFAULTS = builder().build();

  final Writes.SetTerms terms;

  private WriteOptions(Writes.SetTerms terms) {
    this.terms = terms;
  }

  /** Returns the options with nothing set. */
  public static WriteOptions defaults() {
    return DEFAULTS;
  }

  /** Returns a builder with nothing set. */
  public static Builder builder() {
    return new Builder();
  }

  /** Builds {@link WriteOptions}. */
  public static final class Builder {
    private Duration timeout = ReadOptions.DEFAULT_TIMEOUT;
    private Duration ttl;
    private Duration age;
    private boolean afterMiss;
    private String fence;
    private List<String> tags = List.of();

    private Builder() {}

    /** Sets how long the call may wait for Redis. Default: 10 s. */
    public Builder timeout(Duration timeout) {
      this.timeout = Arguments.positive(timeout, "timeout");
      return this;
    }

    /**
     * Sets how long a value is fresh. Default: the policy's {@code TTL}. A null always lives for
     * {@code NULLTTL}.
     */
    public Builder ttl(Duration ttl) {
      this.ttl = Arguments.positive(ttl, "ttl");
      return this;
    }

    /**
     * Says how long before the call the value was read or written in the database. If the key or a
     * tag has changed since then, the key is deleted instead.
     */
    public Builder age(Duration age) {
      this.age = Arguments.notNegative(age, "age");
      return this;
    }

    /**
     * Says that the caller loaded the value after a miss. Such writes do not count as changes for
     * each other's {@link #age}, so readers that missed together do not delete each other's values.
     */
    public Builder afterMiss(boolean afterMiss) {
      this.afterMiss = afterMiss;
      return this;
    }

    /** Names a tag that counts for the {@link #age}, and is not stored with the value. */
    public Builder fence(String tag) {
      fence = Arguments.name(tag, "a tag");
      return this;
    }

    /** Sets the value's tags. */
    public Builder tags(String... tags) {
      return tags(List.of(tags));
    }

    /** Sets the value's tags. */
    public Builder tags(Collection<String> tags) {
      this.tags = Arguments.tags(tags);
      return this;
    }

    /** Returns the options. */
    public WriteOptions build() {
      return new WriteOptions(new Writes.SetTerms(timeout, ttl, age, afterMiss, fence, tags));
    }
  }
}
