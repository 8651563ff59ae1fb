package shop;

import java.io.Serializable;
import java.util.List;
import java.util.Optional;
import org.springframework.cache.annotation.Cacheable;
import org.springframework.stereotype.Service;
import shop.Catalogue.Product;

/** Builds cached pages from cached parts. */
@Service
public class Pages {
  /** A product and its reviews. */
  public record Page(Product product, List<String> reviews) implements Serializable {}

  private final Catalogue catalogue;

  Pages(Catalogue catalogue) {
    this.catalogue = catalogue;
  }

  @Cacheable("pages")
  public Optional<Page> page(int id) {
    return catalogue.product(id).map(product -> new Page(product, catalogue.reviews(id)));
  }
}
