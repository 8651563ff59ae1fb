package io.cacheguard.internal.values;

import static java.util.Objects.requireNonNull;

import io.cacheguard.Codec;
import io.cacheguard.CodecException;
import io.cacheguard.ValueChanges;
import java.util.Optional;

/** A value's bytes, and the copy that they decode to. Both are null for an absent row. */
public record Encoded<T>(byte[] bytes, T copy) {
  /** Throws {@link CodecException} unless the value comes back as it went in. */
  public static <T> Encoded<T> of(Codec<T> codec, String key, T value) {
    if (value == null) {
      return new Encoded<>(null, null);
    }
    byte[] bytes;
    try {
      bytes = requireNonNull(codec.encode(value), "the codec gave null");
    } catch (Exception error) {
      throw new CodecException("encode", key, error);
    }
    T copy = decode(codec, key, bytes.clone());
    Optional<String> change = ValueChanges.find(value, copy);
    if (change.isPresent()) {
      throw new CodecException(key, change.get());
    }
    return new Encoded<>(bytes, copy);
  }

  public static <T> T decode(Codec<T> codec, String key, byte[] bytes) {
    try {
      return bytes == null ? null : codec.decode(bytes);
    } catch (Exception | LinkageError error) {
      // Bytes that another version of the application wrote can name a class that is gone.
      throw new CodecException("decode", key, error);
    }
  }
}
