package io.cacheguard.timed;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.google.gson.JsonElement;
import com.google.gson.JsonObject;
import com.google.gson.JsonParser;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.HexFormat;
import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.function.BiFunction;
import java.util.function.Consumer;

/** A request of the suite's, and the two ends of the pipe. */
public record Message(JsonObject json) {
  private static final Gson GSON = new GsonBuilder().serializeNulls().create();

  public String op() {
    return text("op").orElseThrow();
  }

  public Optional<String> text(String name) {
    return field(name).map(JsonElement::getAsString);
  }

  public Optional<Integer> number(String name) {
    return field(name).map(JsonElement::getAsInt);
  }

  public Optional<Duration> millis(String name) {
    return field(name).map(value -> Duration.ofMillis(value.getAsLong()));
  }

  public boolean flag(String name) {
    return field(name).map(JsonElement::getAsBoolean).orElse(false);
  }

  public byte[] bytes(String name) {
    return text(name).map(HexFormat.of()::parseHex).orElse(null);
  }

  public List<String> list(String name) {
    return field(name).stream()
        .flatMap(items -> items.getAsJsonArray().asList().stream())
        .map(JsonElement::getAsString)
        .toList();
  }

  /** Reads each member of an object with one of the other methods. */
  public <T> Map<String, T> map(String name, BiFunction<Message, String, T> reader) {
    var members =
        new Message(field(name).map(JsonElement::getAsJsonObject).orElseGet(JsonObject::new));
    Map<String, T> map = new HashMap<>();
    members.json.keySet().forEach(key -> map.put(key, reader.apply(members, key)));
    return map;
  }

  /** Writes one line to the suite. */
  public static void write(Object... namesAndValues) {
    Map<Object, Object> line = new LinkedHashMap<>();
    for (int i = 0; i < namesAndValues.length; i += 2) {
      line.put(namesAndValues[i], namesAndValues[i + 1]);
    }
    System.out.writeBytes((GSON.toJson(line) + "\n").getBytes(UTF_8));
  }

  /** Passes on each request. Returns true when the input ends, and false when told to leave. */
  public static boolean readAll(Consumer<Message> handler) throws IOException {
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      var request = new Message(JsonParser.parseString(line).getAsJsonObject());
      if (request.op().equals("leave")) {
        return false;
      }
      handler.accept(request);
    }
    return true;
  }

  /** Returns the Unix time in microseconds. */
  public static long now() {
    Instant now = Instant.now();
    return now.getEpochSecond() * 1_000_000 + now.getNano() / 1_000;
  }

  private Optional<JsonElement> field(String name) {
    return Optional.ofNullable(json.get(name)).filter(value -> !value.isJsonNull());
  }
}
