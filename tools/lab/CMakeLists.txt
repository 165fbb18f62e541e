metaroce_helper(lab-relay tools relay.cpp)
