%include <std_map.i>
%include <std_set.i>
%include <std_string.i>
%include <std_vector.i>
%template(Names) std::vector<std::string>;
%template(Table) std::map<std::string, double>;
%template(Numbers) std::set<int>;
struct Shape { virtual double area() const = 0; std::string name; };
struct Circle : Shape { Circle(double radius = 1); double area() const; };
