package shop;

import java.util.List;
import org.springframework.http.ResponseEntity;
import org.springframework.web.bind.annotation.GetMapping;
import org.springframework.web.bind.annotation.PathVariable;
import org.springframework.web.bind.annotation.PutMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

@RestController
class Routes {
  private final Catalogue catalogue;
  private final Pages pages;

  Routes(Catalogue catalogue, Pages pages) {
    this.catalogue = catalogue;
    this.pages = pages;
  }

  @GetMapping("/products/{id}")
  ResponseEntity<Pages.Page> page(@PathVariable int id) {
    return ResponseEntity.of(pages.page(id));
  }

  @GetMapping("/search")
  List<Catalogue.Product> search(@RequestParam String text) {
    return catalogue.search(text);
  }

  @PutMapping("/products/{id}/price/{cents}")
  ResponseEntity<String> setPrice(@PathVariable int id, @PathVariable int cents) {
    if (cents < 0) {
      return ResponseEntity.badRequest().body("a price cannot be negative\n");
    }
    return (catalogue.setPrice(id, cents) ? ResponseEntity.noContent() : ResponseEntity.notFound())
        .build();
  }
}
