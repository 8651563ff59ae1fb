package io.cacheguard;

import static org.junit.jupiter.api.Assertions.assertEquals;

import com.google.gson.Gson;
import java.math.BigDecimal;
import java.time.OffsetDateTime;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.Set;
import java.util.TreeSet;
import org.junit.jupiter.api.Test;

class ValueChangesTest {
  private record Order(String name, List<Object> lines) {}

  private static final class Account {
    String password;
    Object owner;

    Account(String password, Object owner) {
      this.password = password;
      this.owner = owner;
    }
  }

  private static String changeInJson(Object value) {
    var gson = new Gson();
    return ValueChanges.find(value, gson.fromJson(gson.toJson(value), value.getClass())).orElse("");
  }

  @Test
  void aChangeIsNamedByItsPath() {
    assertEquals(
        "value.lines[1][\"id\"] goes in as java.lang.Long and comes back as java.lang.Double",
        changeInJson(new Order("tea", List.of("a", Map.of("id", 7L)))));
    assertEquals(
        "a key of value.owner goes in as java.lang.Integer and comes back as java.lang.String",
        changeInJson(new Account("secret", Map.of(7, "three"))));
    assertEquals(
        Optional.of("value.name goes in as java.lang.String and comes back as null"),
        ValueChanges.find(new Order("tea", null), new Order(null, null)));
    assertEquals("", changeInJson(new Order("tea", List.of("a", 1.5, Map.of("b", true)))));
  }

  @Test
  void anotherFormOfTheSameContentIsNoChange() {
    assertEquals(
        Optional.empty(),
        ValueChanges.find(
            List.of(
                Set.of("a"),
                new int[] {7},
                new BigDecimal("1.10"),
                OffsetDateTime.parse("2026-01-01T02:00+02:00"),
                new Account("secret", "Ann")),
            new ArrayList<>(
                List.of(
                    new TreeSet<>(Set.of("a")),
                    new int[] {7},
                    new BigDecimal("1.1"),
                    OffsetDateTime.parse("2026-01-01T00:00Z"),
                    new Account(null, "Ann")))));
  }

  @Test
  void aValueThatContainsItselfIsCompared() {
    var account = new Account("", null);
    var copy = new Account("", null);
    account.owner = List.of(account, account, 7L);
    copy.owner = List.of(copy, copy, 7);
    assertEquals(
        Optional.of("value.owner[2] goes in as java.lang.Long and comes back as java.lang.Integer"),
        ValueChanges.findInTypes(account, copy));
  }
}
