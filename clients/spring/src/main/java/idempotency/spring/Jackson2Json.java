package idempotency.spring;

import com.fasterxml.jackson.core.JsonFactory;
import com.fasterxml.jackson.core.JsonParser;
import com.fasterxml.jackson.core.StreamReadConstraints;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingClass;
import org.springframework.context.annotation.Configuration;
import org.springframework.util.function.ThrowingSupplier;

@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(ObjectMapper.class)
@ConditionalOnMissingClass("tools.jackson.databind.ObjectMapper")
class Jackson2Json implements Json {
  private final ObjectMapper own;
  private final ObjectMapper plain =
      new ObjectMapper(
          JsonFactory.builder()
              .disable(JsonFactory.Feature.CANONICALIZE_FIELD_NAMES)
              .streamReadConstraints(
                  StreamReadConstraints.builder()
                      .maxNestingDepth(100_000)
                      .maxNumberLength(Integer.MAX_VALUE)
                      .maxNameLength(Integer.MAX_VALUE)
                      .maxStringLength(Integer.MAX_VALUE)
                      .build())
              .build());

  Jackson2Json(ObjectProvider<ObjectMapper> mappers) {
    own = mappers.getIfUnique(() -> new ObjectMapper().findAndRegisterModules());
  }

  @Override
  public String write(Object value) {
    return ThrowingSupplier.of(() -> own.writeValueAsString(value)).get();
  }

  @Override
  public Object read(String text) {
    return ThrowingSupplier.of(() -> plain.readValue(text, Object.class)).get();
  }

  @Override
  public boolean isValid(String text) {
    try (JsonParser parser = plain.createParser(text)) {
      return parser.nextToken() != null && parser.skipChildren().nextToken() == null;
    } catch (IOException invalid) {
      return false;
    }
  }
}
