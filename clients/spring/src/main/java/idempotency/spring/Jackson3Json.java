package idempotency.spring;

import org.springframework.beans.factory.ObjectProvider;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.context.annotation.Configuration;
import tools.jackson.core.JacksonException;
import tools.jackson.core.JsonParser;
import tools.jackson.core.StreamReadConstraints;
import tools.jackson.core.json.JsonFactory;
import tools.jackson.databind.json.JsonMapper;

@Configuration(proxyBeanMethods = false)
@ConditionalOnClass(JsonMapper.class)
class Jackson3Json implements Json {
  private final JsonMapper own;
  private final JsonMapper plain =
      new JsonMapper(
          JsonFactory.builder()
              .disable(JsonFactory.Feature.CANONICALIZE_PROPERTY_NAMES)
              .streamReadConstraints(
                  StreamReadConstraints.builder()
                      .maxNestingDepth(100_000)
                      .maxNumberLength(Integer.MAX_VALUE)
                      .maxNameLength(Integer.MAX_VALUE)
                      .maxStringLength(Integer.MAX_VALUE)
                      .build())
              .build());

  Jackson3Json(ObjectProvider<JsonMapper> mappers) {
    own = mappers.getIfUnique(JsonMapper::new);
  }

  @Override
  public String write(Object value) {
    return own.writeValueAsString(value);
  }

  @Override
  public Object read(String text) {
    return plain.readValue(text, Object.class);
  }

  @Override
  public boolean isValid(String text) {
    try (JsonParser parser = plain.createParser(text)) {
      return parser.nextToken() != null && parser.skipChildren().nextToken() == null;
    } catch (JacksonException invalid) {
      return false;
    }
  }
}
