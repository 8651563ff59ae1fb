package io.cacheguard;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.stream.Stream;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.junit.jupiter.params.provider.ValueSource;

class KeyTemplateTest {
  private static final KeyTemplate DOCUMENTS = KeyTemplate.of("doc:{team}:{name}");

  @ParameterizedTest
  @CsvSource(
      delimiter = '|',
      textBlock =
          """
          doc:{a}:{b}     | 7      | tea é-1 | doc:7:tea é-1
          doc:{a}:{b}     | a:b    | c       | doc:a%3Ab:c
          doc:{a}:{b}     | 50%    | %3A     | doc:50%:%253A
          doc:{a}:{b}     | null   | true    | doc:%6Eull:%74rue
          doc:{a}a-{b}    | x-y    | y-z     | doc:x%2Dya-y%2Dz
          doc:{a}é{b}     | é      | e       | doc:%C3%A9ée
          {{{a}}}:{b}.$1  | 7      | a.b     | {7}:a.b.$1
          """)
  void onlyTextThatCouldBeMisreadIsEncoded(String template, String a, String b, String key) {
    assertEquals(key, KeyTemplate.of(template).key(a, b));
  }

  @Test
  void realConstantsAndNumbersKeepTheirText() {
    assertEquals("doc:null:false", DOCUMENTS.key(null, false));
    assertEquals(DOCUMENTS.key("7", "8"), DOCUMENTS.key(7, 8L));
  }

  @ParameterizedTest
  @ValueSource(strings = {"{a}:{b}", "{a}-{b}", "{a}3A-{b}", "{a}%:{b}"})
  void twoDifferentCallsNeverShareAKey(String template) {
    List<String> pieces = List.of("", ":", "-", "%", "3A", "2D", "25", "?", "\ud800");
    List<String> texts =
        pieces.stream().flatMap(a -> pieces.stream().map(a::concat)).distinct().toList();
    KeyTemplate keys = KeyTemplate.of(template);
    Map<String, List<String>> calls = new HashMap<>();
    texts.forEach(a -> texts.forEach(b -> assertNull(calls.put(keys.key(a, b), List.of(a, b)))));
  }

  @ParameterizedTest
  @ValueSource(strings = {"{a}{b}", "{a}1f%{b}", "doc:{a", "doc:}"})
  void aTemplateThatCouldBeMisreadIsRefused(String template) {
    assertThrows(IllegalArgumentException.class, () -> KeyTemplate.of(template));
  }

  @Test
  void anArgumentWithNoStableTextIsRefused() {
    Stream.of(new Object(), new int[] {7}, Set.of(7), Map.of(), new Found<>(7, true))
        .map(team -> assertThrows(IllegalArgumentException.class, () -> DOCUMENTS.key(team, "a")))
        .forEach(error -> assertTrue(error.getMessage().matches(".*\\{team}.*name a field.*")));
    assertThrows(IllegalArgumentException.class, () -> DOCUMENTS.key("one"));
  }
}
