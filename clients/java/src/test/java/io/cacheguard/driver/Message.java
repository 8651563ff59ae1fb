package io.cacheguard.driver;

import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiFunction;

/** A request of the suite's. */
record Message(JsonObject json) {
  String op() {
    return text("op").orElseThrow();
  }

  Optional<String> text(String name) {
    return field(name).map(JsonElement::getAsString);
  }

  Optional<Integer> number(String name) {
    return field(name).map(JsonElement::getAsInt);
  }

  Optional<Duration> millis(String name) {
    return field(name).map(value -> Duration.ofMillis(value.getAsLong()));
  }

  boolean flag(String name) {
    return field(name).map(JsonElement::getAsBoolean).orElse(false);
  }

  byte[] bytes(String name) {
    return text(name).map(HexFormat.of()::parseHex).orElse(null);
  }

  List<String> list(String name) {
    return field(name).stream()
        .flatMap(items -> items.getAsJsonArray().asList().stream())
        .map(JsonElement::getAsString)
        .toList();
  }

  /** Reads each member of an object with one of the other methods. */
  <T> Map<String, T> map(String name, BiFunction<Message, String, T> reader) {
    var members =
        new Message(field(name).map(JsonElement::getAsJsonObject).orElseGet(JsonObject::new));
    Map<String, T> map = new HashMap<>();
    members.json.keySet().forEach(key -> map.put(key, reader.apply(members, key)));
    return map;
  }

  private Optional<JsonElement> field(String name) {
    return Optional.ofNullable(json.get(name)).filter(value -> !value.isJsonNull());
  }
}
