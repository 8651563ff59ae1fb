package io.cacheguard.internal.support;

/** Puts users' text in messages. */
public final class Text {
  private Text() {}

  /** Quotes it, and escapes what a log or a terminal would act on. */
  public static String quote(String text) {
    var quoted = new StringBuilder("\"");
    for (char c : text.toCharArray()) {
      if (Character.isISOControl(c) || Character.getType(c) == Character.FORMAT) {
        quoted.append(String.format("\\u%04x", (int) c));
      } else {
        quoted.append(c == '"' || c == '\\' ? "\\" : "").append(c);
      }
    }
    return quoted.append('"').toString();
  }
}
