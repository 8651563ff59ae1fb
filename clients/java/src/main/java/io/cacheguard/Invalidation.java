package io.cacheguard;

import io.cacheguard.internal.support.Arguments;
import io.cacheguard.internal.write.Writes;
import java.time.Duration;
import java.util.Collection;
import java.util.List;

/** The keys and tags to invalidate, and how. Immutable. */
public final class Invalidation {
  final Writes.InvalidationTerms terms;

  private Invalidation(Writes.InvalidationTerms terms) {
    this.terms = terms;
  }

  /** Returns a builder with nothing to invalidate. */
  public static Builder builder() {
    return new Builder();
  }

  /** Builds an {@link Invalidation}. */
  public static final class Builder {
    private List<String> keys = List.of();
    private List<String> tags = List.of();
    private boolean soft;
    private Duration hold;
    private Duration timeout = ReadOptions.DEFAULT_TIMEOUT;

    private Builder() {}

    /** Sets the keys. */
    public Builder keys(String... keys) {
      return keys(List.of(keys));
    }

    /** Sets the keys. */
    public Builder keys(Collection<String> keys) {
      this.keys = List.copyOf(keys);
      return this;
    }

    /** Sets the tags. Every value that has one of them is invalidated. */
    public Builder tags(String... tags) {
      return tags(List.of(tags));
    }

    /** Sets the tags. Every value that has one of them is invalidated. */
    public Builder tags(Collection<String> tags) {
      this.tags = Arguments.tags(tags);
      return this;
    }

    /** Makes the values stale and not missing, where their policy has a {@code STALE} window. */
    public Builder soft(boolean soft) {
      this.soft = soft;
      return this;
    }

    /**
     * Keeps what is loaded in this time fresh only until it ends, for a lagging database replica.
     */
    public Builder hold(Duration hold) {
      this.hold = Arguments.positive(hold, "hold");
      return this;
    }

    /** Sets how long the call may wait for Redis. Default: 10 s. */
    public Builder timeout(Duration timeout) {
      this.timeout = Arguments.positive(timeout, "timeout");
      return this;
    }

    /** Returns the invalidation. */
    public Invalidation build() {
      return new Invalidation(new Writes.InvalidationTerms(keys, tags, soft, hold, timeout));
    }
  }
}
