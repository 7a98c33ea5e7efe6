package shop;

import org.apache.ibatis.annotations.Insert;
import org.apache.ibatis.annotations.Mapper;

@Mapper
interface ItemMapper {
  @Insert("INSERT INTO item (mark) VALUES (#{mark})")
  void insert(String mark);
}
