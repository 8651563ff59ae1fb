package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;

/**
 * Turns values into bytes and back. It never sees null, and must be safe for many threads.
 *
 * <p>A value must come back as it went in, or its load fails with a {@link CodecException}. {@link
 * ValueChanges} says what is compared.
 *
 * <p>For JSON with Jackson:
 *
 * <pre>{@code
 * Codec<Product> json = Codec.of(mapper::writeValueAsBytes, b -> mapper.readValue(b, Product.class));
 * }</pre>
 *
 * @param <T> the type of the values
 */
public interface Codec<T> {
  /** Returns the bytes to store. */
  byte[] encode(T value) throws Exception;

  /** Returns a new value. If this throws for cached bytes, the value is loaded again. */
  T decode(byte[] bytes) throws Exception;

  /** Returns the codec that stores bytes as they are. */
  static Codec<byte[]> bytes() {
    return of(byte[]::clone, bytes -> bytes);
  }

  /** Returns the codec for text in UTF-8. It refuses to decode bytes that are not. */
  static Codec<String> utf8() {
    return of(
        text -> text.getBytes(UTF_8),
        bytes -> {
          // This is much quicker than a decoder, and marks bad bytes with the replacement
          // character.
          String text = new String(bytes, UTF_8);
          return text.indexOf('\uFFFD') < 0
              ? text
              : UTF_8.newDecoder().decode(ByteBuffer.wrap(bytes)).toString();
        });
  }

  /** Returns a codec made of two functions. */
  static <T> Codec<T> of(Conversion<T, byte[]> encoder, Conversion<byte[], T> decoder) {
    requireNonNull(encoder, "encoder");
    requireNonNull(decoder, "decoder");
    return new Codec<>() {
      @Override
      public byte[] encode(T value) throws Exception {
        return encoder.apply(value);
      }

      @Override
      public T decode(byte[] bytes) throws Exception {
        return decoder.apply(bytes);
      }
    };
  }

  /**
   * One direction of a codec.
   *
   * @param <A> what it takes
   * @param <B> what it gives
   */
  @FunctionalInterface
  interface Conversion<A, B> {
    /** Converts a value. */
    B apply(A value) throws Exception;
  }
}
