package io.cacheguard;

import static java.nio.charset.StandardCharsets.UTF_8;
import static java.util.Objects.requireNonNull;

import io.cacheguard.internal.support.Text;
import java.util.ArrayList;
import java.util.Collection;
import java.util.Collections;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Makes keys of arguments, so that two different calls never share a key. Immutable.
 *
 * <pre>{@code
 * KeyTemplate documents = KeyTemplate.of("doc:{team}:{name}");
 * documents.key(7, "plan"); // doc:7:plan
 * documents.key("a:b", "c"); // doc:a%3Ab:c
 * }</pre>
 */
public final class KeyTemplate {
  private static final Pattern PART = Pattern.compile("\\{\\{|}}|\\{([^{}]*)}|[{}]");
  private static final Set<String> CONSTANTS = Set.of("null", "true", "false");
  private static final HexFormat HEX = HexFormat.of().withUpperCase().withPrefix("%");

  private static final ClassValue<Boolean> HAS_OWN_TEXT =
      new ClassValue<>() {
        @Override
        protected Boolean computeValue(Class<?> type) {
          try {
            return type.getMethod("toString").getDeclaringClass() != Object.class;
          } catch (NoSuchMethodException impossible) {
            throw new IllegalStateException(impossible);
          }
        }
      };

  private final String template;
  private final List<String> names = new ArrayList<>();

  /** The text before each field, and after the last. */
  private final List<String> literals = new ArrayList<>();

  /** The character that is encoded in the fields on both sides of each literal. */
  private final int[] separators;

  private KeyTemplate(String template) {
    this.template = template;
    var literal = new StringBuilder();
    Matcher part = PART.matcher(template);
    while (part.find()) {
      if (part.group().length() == 1) {
        throw refusal("has a single " + part.group() + ": double it to put it in the key");
      }
      part.appendReplacement(literal, part.group(1) == null ? part.group().substring(1) : "");
      if (part.group(1) != null) {
        names.add(part.group(1));
        literals.add(literal.toString());
        literal.setLength(0);
      }
    }
    literals.add(part.appendTail(literal).toString());
    separators = Collections.nCopies(literals.size(), ':').stream().mapToInt(c -> c).toArray();
    for (int index = 1; index < names.size(); index++) {
      separators[index] = separatorIn(literals.get(index));
    }
  }

  /** Reads a template. Each {@code {name}} is a field, and a doubled brace stands for itself. */
  public static KeyTemplate of(String template) {
    return new KeyTemplate(requireNonNull(template, "template"));
  }

  /** Whether a class has a {@code toString} of its own, and not one that gives an address. */
  public static boolean hasOwnText(Class<?> type) {
    return HAS_OWN_TEXT.get(type);
  }

  /**
   * Returns the key for these values of the fields, in their order.
   *
   * @throws IllegalArgumentException for a value with no stable text, such as a record or a set
   */
  public String key(Object... fields) {
    if (requireNonNull(fields, "fields").length != names.size()) {
      throw refusal("has " + names.size() + " fields, and was given " + fields.length);
    }
    var key = new StringBuilder(literals.get(0));
    for (int index = 0; index < fields.length; index++) {
      Object field = fields[index];
      if (field == null || field instanceof Boolean) {
        key.append(field);
      } else {
        appendEscaped(key, textOf(field, index), index);
      }
      key.append(literals.get(index + 1));
    }
    return key.toString();
  }

  @Override
  public String toString() {
    return template;
  }

  private int separatorIn(String literal) {
    return literal.contains(":")
        ? ':'
        : literal
            .codePoints()
            .filter(c -> c != '%' && !HexFormat.isHexDigit(c))
            .findFirst()
            .orElseThrow(() -> refusal("cannot tell two fields apart: put a colon between them"));
  }

  private String textOf(Object field, int index) {
    if (field instanceof Record
        || field instanceof Collection
        || field instanceof Map
        || field instanceof Optional
        || !hasOwnText(field.getClass())) {
      throw refusal(
          "got a "
              + field.getClass().getTypeName()
              + " for {"
              + names.get(index)
              + "}, which has no stable text: name a field of it, such as its id");
    }
    return field.toString();
  }

  private void appendEscaped(StringBuilder key, String text, int index) {
    for (int at = 0; at < text.length(); at = text.offsetByCodePoints(at, 1)) {
      int c = text.codePointAt(at);
      if (Character.getType(c) == Character.SURROGATE) {
        // UTF-8 would turn half of a pair into a question mark.
        key.append(String.format("%%ED%%%02X%%%02X", 0x80 | (c >> 6 & 0x3F), 0x80 | (c & 0x3F)));
      } else if (c == ':'
          || c == separators[index]
          || c == separators[index + 1]
          || (c == '%' && startsWithTwoHexDigits(text, at + 1))
          || (at == 0 && CONSTANTS.contains(text))) {
        HEX.formatHex(key, Character.toString(c).getBytes(UTF_8));
      } else {
        key.appendCodePoint(c);
      }
    }
  }

  private static boolean startsWithTwoHexDigits(String text, int from) {
    return from + 1 < text.length()
        && HexFormat.isHexDigit(text.charAt(from))
        && HexFormat.isHexDigit(text.charAt(from + 1));
  }

  private IllegalArgumentException refusal(String reason) {
    return new IllegalArgumentException("the key " + Text.quote(template) + " " + reason);
  }
}
